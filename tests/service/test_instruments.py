"""Files as instruments export them. An equal id shows that one was read exactly as the clean file is."""

import datetime as dt
import io
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest

from srgrad import InvalidDataset
from tests.processes import refusal
from tests.service.test_datasets import send, workbook, written

ABOVE = [
    [["Instrument", "UV 9"], ["Operator", "AB"], []],
    [["Date", "2020-02-03"], ["Time", "9:10:11 AM"], ["Slit", "2.5"], ["Points", "12"], [], ["[Data]"]],
    [[f"key {number}", str(number)] for number in range(400)] + [["BEGIN"]],
    [["Wavelengths", "450", "620"], ["Range", "0.5", "nm", "4"], [], ["600"], []],
    [["Note", "run 3; sample 4, left | 2"], ["Gain", "high"], []],
]
BELOW = [
    [["*END"]],
    [
        [],
        ["Scan rate", "600"],
        ["Collected", "2/3/2020 9:10:11 AM"],
        *([f"key {n}", str(n)] for n in range(300)),
    ],
    [["Total", "9", "12.5"], ["Mean", "1", "2"]],
    [["End of file"], ["Checksum", "17"]],
    [[], ["Results"], ["", "1", "2", "3", "4"], ["A", "0.1", "0.2", "0.3", "0.4"]],
]


def as_a_file(rows, separator, padded):
    width = max(map(len, rows)) * padded
    cells = [[f'"{cell}"' if separator in cell else cell for cell in row] for row in rows]
    return "".join(separator.join(row + [""] * (width - len(row))) + "\r\n" for row in cells)


@pytest.mark.parametrize("seed", range(60))
def test_text_around_the_table_is_left_out_and_listed(server, seed):
    rng = random.Random(seed)
    names = ["Time", "T° 600", "OD"][-rng.choice([2, 3]) :]
    table = [names] + [
        [repr(round(rng.uniform(0, 9), 3)) for _ in names] for _ in range(rng.choice([120, 9000]))
    ]
    above, below = rng.choice(ABOVE), rng.choice(BELOW)
    rows, separator = [*above, *table, *below], rng.choice([",", ";", "\t"])
    as_a_workbook = seed % 10 == 0
    body = workbook(rows) if as_a_workbook else as_a_file(rows, separator, rng.random() < 0.5)
    reply = send(server, body).json()
    assert reply.get("id") == send(server, as_a_file(table, ",", False)).json()["id"], reply.get("detail")
    counts = [min(sum(map(bool, lines)), 200) for lines in (above, below)]
    assert list(map(len, reply["skipped"].values())) == counts


TWO_READS = "Read 1\nx,y\n1,2\n3,4\n\nRead 2\nx,y\n1,5\n3,6\n"


def test_two_tables_are_refused_until_one_is_chosen(server):
    assert "`skip_end`" in refusal(send(server, TWO_READS), 422, "invalid_dataset")
    for options, clean in (({"skip": 5}, "x,y\n1,5\n3,6\n"), ({"skip_end": 4}, "x,y\n1,2\n3,4\n")):
        reply = send(server, TWO_READS, **options).json()
        assert (reply["id"], any(reply["skipped"].values())) == (send(server, clean).json()["id"], True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2\n3,4\n5,six\n", "'six'"),
        ("x,y\n1,2\n3,4\n\n5,six\n", "'six'"),
        ("x,y\none,2\n3,4\n5,6\n", "'one'"),
        ("x,y\n1,2\nlamp off\n3,4\n", "ragged"),
        ("x,z,y\n1,2,3\n4,5,6\n7,8", "ragged"),
        ("x,y\n1,2\n3,4\n#DIV/0!,#DIV/0!\n", "#DIV/0!"),
        ("g,y\na,2\nb,4\nc,high\n", "not a number"),
        ("x,y\nNA,NA\n1,2\n", "missing"),
        ("x,y\n1,<0.3\n2,4\n", "censored=true"),
        ("x,y\n1,8%\n2,4\n", "no percent sign"),
        ("x,y\n03/04/2020,1\n05/04/2020,2\n", "date_format to %d/%m/%Y or %m/%d/%Y"),
        ("x,y\n03/14/20,1\n", "date_format"),
        ("x,y\n2020-02-28,1\n2020-02-30,2\n", "row 1"),
        ("x,y\n02/13/2020,1\n13/02/2020,2\n", "no date"),
        ("x,y\n1:30,1\n2:00,2\n", "%M:%S"),
        ("x,outcome\n1,yes\n2,no\n", "'yes'"),
        ("Well,1,2,3\nA,0.1,0.2,0.3\nB,0.4,0.5,0.6\n", "header=true"),
    ],
)
def test_what_may_be_data_is_never_left_out(server, text, cause):
    assert cause in refusal(send(server, text), 422, "invalid_dataset")


DAY = (dt.date(2024, 3, 14) - dt.date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("cell", "options", "value"),
    [
        *(
            (cell, {}, DAY)
            for cell in (
                "2024-03-14",
                "2024/3/14",
                "14.03.2024",
                "3/14/2024",
                "14-Mar-2024",
                "March 14, 2024",
            )
        ),
        *(
            (cell, {}, DAY + 0.75)
            for cell in (
                "2024-03-14T18:00:00Z",
                "2024-03-14 19:30+01:30",
                "3/14/2024 6:00:00 PM",
                "2024-03-14 14:30:00.000000000-03:30",
            )
        ),
        ("2024-03-14 0:00:00.5", {}, DAY + 0.5 / 86400),
        ("04/03/2024", {"date_format": "%d/%m/%Y"}, DAY - 10),
        ("04/03/24 06:00:00.0", {"date_format": "%d/%m/%y %H:%M:%S.%f"}, DAY - 9.75),
        ("20240314", {"date_format": "%Y%m%d"}, DAY),
        *(
            (cell, {}, 93784)
            for cell in ("26:03:04", "1 day, 2:03:04", "1 days 02:03:04", "1.02:03:04", "26 h 3 min 4 s")
        ),
        ("-0:00:01.25", {}, -1.25),
        ("12:30 AM", {}, 1800),
        ("90:30", {"date_format": "%M:%S"}, 5430),
        ("1:30", {"date_format": "%H:%M"}, 5400),
        ("8.1%", {}, 0.081),
        ("-8,1 %", {"decimal": ","}, -0.081),
    ],
)
def test_dates_durations_and_percentages(server, cell, options, value):
    reply = send(server, f"t;y\n{cell};1\nn.d.;2\n", missing="drop", **options).json()
    assert reply.get("id") == server.register({"columns": {"t": [value], "y": [1]}}).id, reply
    unit = "fraction" if "%" in cell else "days since 1970" if abs(value - DAY) < 20 else "seconds"
    assert reply["units"]["t"].startswith(unit)


def test_times_are_the_same_in_every_format(server, local):
    stamps = [dt.datetime(2024, 3, 14, 6, 7, 8), dt.datetime(1969, 12, 30, 23, 0)]
    frame = pd.DataFrame({"when": stamps, "span": pd.to_timedelta(["0:15:00", "30:00:01"]), "y": [1.0, 2.0]})
    zoned = frame.assign(when=frame["when"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    bodies = [
        frame.to_csv(index=False),
        zoned.to_csv(index=False),
        written(zoned.to_parquet),
        written(pl.from_pandas(frame).write_ipc),
        written(np.save, arr=frame.to_records(index=False)),
        workbook(
            [
                list(frame),
                *(
                    [when, span.to_pytimedelta(), y]
                    for when, (_, span, y) in zip(stamps, frame.to_numpy(), strict=True)
                ),
            ]
        ),
        {"columns": frame.astype({"when": str, "span": str}).to_dict("list")},
    ]
    data = local.register(frame)
    assert {send(server, body).json().get("id") for body in bodies} == {data.id}
    assert data.predict("when + span", X=frame) == pytest.approx(data.predict("when + span"), rel=1e-15)


def test_marks_of_missing_cells_and_columns_without_numbers(server):
    clean = server.register({"columns": {"x": [1, 5], "y": [2, 6]}}).id
    text = "sample,x,y,notes,flag\nctrl 1,1,2,,ok\nB2,3,-999.0,,\nC,BLQ,4,,\nD,4,OVRFLW,,\nE,5,6,,re-run\n"
    reply = send(server, text, missing="drop", missing_marks="-999,blq").json()
    assert (reply["id"], reply["dropped"], reply["ignored"]) == (clean, 3, ["sample", "notes", "flag"])
    body = {"columns": {"s": ["a", "b", "c"], "x": [1, "NA", 5], "y": [2, 4, 6]}, "missing": "drop"}
    assert send(server, body).json()["id"] == clean


def test_a_row_of_totals_is_no_group(server):
    reply = send(server, "g,x,y\na,1,2\nb,3,4\nTotal,4,6\n", categories="g").json()
    assert (reply["categories"], reply["skipped"]["below"]) == ({"g": 2}, ["Total,4,6"])
    assert send(server, "g,x,y\nMean,1,2\nb,3,4\nMean,4,6\n", categories="g").json()["rows"] == 3


def test_a_type_that_arrow_lacks_is_named(server):
    body = written(pl.DataFrame({"x": pl.Series([1], dtype=pl.Int128), "y": [1]}).write_ipc)
    assert "cast it" in refusal(send(server, body), 422, "invalid_dataset")


@pytest.mark.parametrize("rows", [5, 60_000])
def test_melt_stacks_the_wells_as_pandas_does(server, rows):
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.integers(99, size=(rows, 5)) / 4, columns=["dose", "temp", "A1", "A2", "B10"])
    wide.loc[2, "A2"] = np.nan
    long = wide.melt(["dose", "temp"], var_name="well").dropna()
    expected = send(server, long.to_csv(index=False), categories="well").json()["id"]
    for body in (wide.assign(C1=np.nan).to_csv(index=False), written(wide.to_parquet)):
        assert send(server, body, melt="well").json()["id"] == expected
    assert send(server, wide.to_csv(), melt="well", features="dose,temp").json()["dropped"] == 1
    some = send(server, wide.to_csv(), melt="well", features="dose", target="A1,B10").json()
    assert (some["rows"], some["target"], some["categories"]) == (2 * rows, "value", {"well": 2})


def test_melt_takes_numbered_columns_limits_and_a_name_for_the_target(server):
    text = "Plate,7\n\ntime,0.5,10\n1,<0.3,5\n2,4,>9\n"
    data = server.register(text.encode(), melt="dose", target="od", censored=True)
    seen = data.ask("predict", expression="time", targets=True)
    assert (data.reply["target"], seen["targets"], seen["censored"]) == ("od", [0.3, 4, 5, 9], [-1, 0, 0, 1])
    assert "column 'b'" in refusal(send(server, "x,a,b\n1,2,3\n2,3,z4\n", melt="g"), 422, "invalid_dataset")
    assert "kinds" in refusal(send(server, "x,a,b\n1,2%,3\n", melt="g"), 422, "invalid_dataset")
    assert "`melt`" in refusal(send(server, "x,a,b\n1,2,3\n", melt="x"), 422, "invalid_dataset")


def test_limits_are_part_of_a_dataset_and_of_its_shards(local, tmp_path):
    rows = "".join(f"{x},{'<' * (x % 7 == 0)}{x % 5}\n" for x in range(3000))
    (tmp_path / "data.csv").write_text(f"Operator,AB\n\nx,y\n{rows}*END\n")
    whole, parts = (
        local.register(tmp_path / "data.csv", censored=True, shard_bytes=size) for size in (None, 5000)
    )
    assert (len(parts.shards) > 2, parts.skipped, local.dataset(parts.id).censored) == (
        True,
        whole.skipped,
        True,
    )
    assert parts.evaluate("t0", [2, 1]).loss == pytest.approx(whole.evaluate("t0", [2, 1]).loss)
    frame = pd.read_csv(io.StringIO(f"x,y\n{rows}"))
    assert local.register(frame, censored=True).id == whole.id
    with pytest.raises(InvalidDataset, match="one target"):
        local.register(frame, censored=True, target=["x", "y"])


@pytest.mark.parametrize("dashes", ["-,-", ",-", "---,---"])
def test_dashes_under_the_header_are_no_missing_row(server, dashes):
    assert (
        send(server, f"x,y\n{dashes}\n1,2\n3,4\n").json().get("id")
        == send(server, "x,y\n1,2\n3,4\n").json()["id"]
    )


@pytest.mark.parametrize("role", ["weights", "sigma"])
def test_an_empty_name_is_no_column(server, role):
    assert "no column ''" in refusal(send(server, "x,y\n1,2\n", **{role: ""}), 422, "invalid_dataset")
