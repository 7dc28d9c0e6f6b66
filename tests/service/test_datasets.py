"""An id hashes content and roles, so an equal id shows that a file was read exactly as the clean one."""

import bz2
import gzip
import io
import random

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.processes import Server, refusal

COLUMNS = {"x0": [0.1, -2.0, 3e-7], "x1": [4.0, 5.5, 6.0], "y": [7.0, 8.0, 0.30000000000000004]}
FRAME = pd.DataFrame(COLUMNS)
CSV = FRAME.to_csv(index=False)
ROWS = FRAME.to_numpy().tolist()
BODY = CSV.partition("\n")[2]


def written(write, **options):
    file = io.BytesIO()
    write(file, **options)
    return file.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"sheet {number}")
        for row in rows:
            sheet.append(row)
        # openpyxl would round a float to 16 digits.
        for cell in (cell for row in sheet.rows for cell in row if isinstance(cell.value, float)):
            cell.value = repr(cell.value)
            cell.data_type = "n"
    return written(book.save)


SAME = {
    "csv": CSV,
    "tabs": CSV.replace(",", "\t"),
    "semicolons": CSV.replace(",", ";"),
    "single spaces": CSV.replace(",", " "),
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "bom without a header": "\ufeff" + BODY,
    "cr": CSV.replace("\n", "\r"),
    "doubled cr": CSV.replace("\n", "\r\r\n"),
    "mixed line ends": CSV.replace("\n", "\r\n", 2),
    "no last line end": CSV.rstrip(),
    "quotes": FRAME.to_csv(index=False, quoting=1),
    "padded cells": CSV.replace(",", " , "),
    "title": "Run 3\n\n" + CSV,
    "titles with separators": "Flow, pipe A, March, 2024\nmade,2024\n" + CSV,
    "title over semicolons": "Flow, pipe A\n" + CSV.replace(",", ";"),
    "padded title": "Run 3,,\n,,\n" + CSV,
    "title without a header": "Run 3\n" + BODY,
    "excel's sep line": "sep=;\n" + CSV.replace(",", ";"),
    "savetxt's header": "# " + CSV,
    "comments over spaces": "# one two three\n#\n# four\n" + CSV.replace(",", " "),
    "comments": "# one, two, three\n# four\n" + CSV,
    "empty rows": "\n" + CSV.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CSV.replace("\n", ",\n"),
    "trailing separators below the header": "x0,x1,y\n" + BODY.replace("\n", ",\n"),
    "no header": BODY,
    "pandas index": FRAME.to_csv(),
    "pandas index saved twice": pd.read_csv(io.StringIO(FRAME.to_csv()), dtype=str).to_csv(),
    "pandas text index": FRAME.set_axis(list("abc")).to_csv(),
    "reset index": FRAME.reset_index().to_csv(index=False),
    "aligned": "   x0   x1\ty \n"
    + "".join(f"  {a:<7} {b:4}   {y} \n" for a, b, y in FRAME.to_numpy().tolist()),
    "aligned below comments": "# run two\n# -----\n#  x0   x1   y\n" + BODY.replace(",", "   "),
    "aligned with an index": FRAME.to_string(float_format=lambda value: repr(float(value))),
    "comments anywhere": CSV.replace("\n", '\n# a 5" pipe\n#9,9,9\n  # one, two\n'),
    "comments anywhere without a header": BODY.replace("\n", "\n#9,9,9\n"),
    "a title over a header in a comment": "made,2024\n# " + CSV,
    "pandas index with spaces": FRAME.set_axis([9, 4, 7]).to_csv(sep=" "),
    "row names": FRAME.set_axis(list("abc")).to_csv(index_label=False),
    "quoted row names": FRAME.set_axis(list("913")).to_csv(index_label=False, sep=" ", quoting=2),
    "counted row names": FRAME.set_axis([1, 2, 3]).to_csv(index_label=False, sep="\t"),
    "units": "x0,x1,y\n[m],,kg/s\n" + BODY,
    "fortran and a typographic minus": CSV.replace("e", "D").replace("-", "−"),
    "workbook": workbook([["Run 3"], [], [None, None, *COLUMNS], *([None, None, *row] for row in ROWS)]),
    "gzip": gzip.compress(CSV.encode()),
    "parquet": written(FRAME.to_parquet),
    "parquet with an index": written(FRAME.set_axis(pd.Index([9, 4, 7], name="id")).to_parquet),
    "feather": written(FRAME.to_feather),
    "polars file": written(pl.DataFrame(COLUMNS).write_ipc),
    "polars stream": written(pl.DataFrame(COLUMNS).write_ipc_stream, compression="zstd"),
    "npy": written(np.save, arr=FRAME.to_numpy()),
    "npy big-endian": written(np.save, arr=np.ascontiguousarray(FRAME, ">f8")),
    "npy records": written(np.save, arr=FRAME.to_records(index=False)),
    "matrix": {"X": FRAME[["x0", "x1"]].to_numpy().tolist(), "y": COLUMNS["y"]},
}


def send(server, body, **query):
    return server.post("/v1/datasets", body.encode() if isinstance(body, str) else body, params=query)


@pytest.fixture(scope="module")
def clean(server):
    return server.register({"columns": COLUMNS}).id


@pytest.mark.parametrize("kind", SAME)
def test_the_same_data_however_it_was_saved(server, clean, kind):
    reply = send(server, SAME[kind])
    assert (reply.status_code, reply.json().get("id")) == (200, clean), reply.text


@pytest.mark.parametrize("separator", " ,\t")
def test_savetxts_header_gives_the_names(server, separator):
    reply = send(server, "# v x\n10 1\n30 2\n".replace(" ", separator).replace(separator, " ", 1)).json()
    assert (reply["features"], reply["target"], reply["rows"]) == (["v"], "x", 2)


def test_options_settle_what_is_ambiguous(server, clean):
    commas = CSV.replace(",", ";").replace(".", ",")
    assert send(server, commas, decimal=",").json()["id"] == clean
    assert send(server, commas.partition("\n")[2], decimal=",").json()["id"] == clean
    assert send(server, CSV.replace(",", ":"), separator=":").json()["id"] == clean
    assert send(server, "0,1,2\n" + BODY, header="true").json()["features"] == ["0", "1"]
    assert send(server, "0,1,2\n" + BODY, header="false").json()["rows"] == 4
    assert send(server, "0,1\n1,3\n2,5.5\n").json()["rows"] == 3
    assert send(server, "Title\n1;3\n2;5.5\n").json()["features"] == ["x0"]
    assert send(server, "index,y\n1.33,1\n1.5,2\n").json()["features"] == ["index"]
    assert send(server, FRAME.to_csv()).json()["ignored"] == [""]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32-be", "shift_jis"])
def test_an_encoding_is_an_option(server, encoding):
    text = "T (°C)\ty\r\n1\t2\r\n"
    assert send(server, text.encode(encoding), encoding=encoding).json()["features"] == ["T (°C)"]
    assert "encoding" in refusal(send(server, text, encoding="ascii"), 422, "invalid_dataset")
    assert "encoding" in refusal(send(server, text, encoding="zlib"), 422, "invalid_request")


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("-1,234,567.5", {"thousands": ","}),
        ("-12,34,567.5", {"thousands": ","}),
        ("-1.234.567,5", {"thousands": ".", "decimal": ","}),
        ("−1\u202f234 567,5", {"thousands": "space", "decimal": ","}),
        ("-1'234'567.5", {"thousands": "'"}),
    ],
)
def test_a_thousands_mark_is_an_option(server, cell, options):
    expected = server.register({"columns": {"a": [1, 2], "y": [-1234567.5, 12]}}).id
    assert send(server, f"a;y\n1;{cell}\n2;12\n", **options).json().get("id") == expected


def test_a_thousands_mark_must_part_proper_groups(server):
    assert "'1,5'" in refusal(send(server, "a;y\n1;1,5\n", thousands=","), 422, "invalid_dataset")
    assert "decimal" in refusal(send(server, "a;y\n1;1\n", thousands="."), 422, "invalid_request")


def test_a_label_may_begin_with_a_hash(server):
    for first in ("#1", "A1"):
        text = f"well,x,y\n{first},1,2\n#2,3,4\n# a note, on, these\nB1,5,6\n"
        assert send(server, text, categories="well").json()["categories"] == {"well": 3}


def test_logical_cells_are_numbers_only_where_they_are_used(server):
    text = "on,a,y\nTRUE,1,2\nFalse,3,4\n"
    assert send(server, text).json()["id"] == send(server, "on,a,y\n1,1,2\n0,3,4\n").json()["id"]
    assert send(server, text, features="a").json()["id"] == send(server, "a,y\n1,2\n3,4\n").json()["id"]


def codes(reply):
    return [warning["code"] for warning in reply.json().get("warnings", [])]


def with_header(server, header, **query):
    return send(server, f"{header}\n{','.join('123456'[: header.count(',') + 1])}\n", **query)


@pytest.mark.parametrize(
    ("header", "query", "target", "sigma"),
    [
        ("x,y,yerr", {}, "y", "yerr"),
        ("x,y,yerr", {"target": "y"}, "y", "yerr"),
        ("x,y,yerr", {"target": "yerr"}, "yerr", None),
        ("x,y,yerr", {"target": "y", "features": "x,yerr"}, "y", None),
        ("x,xerr,y,yerr", {}, "y", "yerr"),
        ("x,y_sd,y", {}, "y", "y_sd"),
        ("t,counts,counts_err", {}, "counts", "counts_err"),
        ("wl,flux,sigma_flux", {}, "flux", "sigma_flux"),
        ("flux,wl,e_flux", {}, "flux", "e_flux"),
        ("flux,wl,flux_err", {"sigma": "flux_err"}, "flux", "flux_err"),
        ("t,T,T_err", {}, "T", "T_err"),
        ("t,signal,Error", {}, "signal", "Error"),
        ("t,c (mM),SD (mM)", {}, "c (mM)", "SD (mM)"),
        ("dose,od_mean,od_std", {}, "od_mean", "od_std"),
        ("q,I(q),sigma(q)", {}, "I(q)", "sigma(q)"),
        ("I,q,sd(I)", {}, "I", "sd(I)"),
        ("dose,mean,S.E.M.", {}, "mean", "S.E.M."),
        ("dose,mean,Std. Dev.", {}, "mean", "Std. Dev."),
        ("theta,sigma,f", {}, "f", None),
        ("t,current,herring", {}, "herring", None),
        ("y,error", {}, "y", "error"),
        ("q,I,dI", {"sigma": "dI"}, "I", "dI"),
        ("q,I,dI", {"target": "dI"}, "dI", None),
        ("Y,a,b", {}, "Y", None),
        ("y,a,target", {}, "target", None),
        ("a,Target,b", {}, "Target", None),
        ("x,y,z", {}, "z", None),
        ("x,y,z,potential", {}, "potential", None),
        ("a,b,weight", {}, "weight", None),
        ("sigma,theta,f", {}, "f", None),
        ("time,dose", {}, "dose", None),
    ],
)
def test_the_names_say_which_column_is_the_target(server, header, query, target, sigma):
    reply = with_header(server, header, **query).json()
    features = [name for name in header.split(",") if name not in (target, sigma)]
    assert (reply["target"], reply.get("sigma"), reply["features"]) == (target, sigma, features)
    assert "warnings" not in reply


@pytest.mark.parametrize(
    "header",
    [
        "q,I,dI", "time,y,temperature", "x,y,dy", "x,y,yerr,xerr", "t,v,v_err,t_err", "t,f,err_lo,err_hi",
        "t,flux,ferr", "t,signal,weights", "step,error", "t,f (Jy),f_err (mJy)", "t,f,error (%)",
        "dose,response,plate", "t,signal,signal_err,temperature", "t,signal,t_err", "dose,mean,sd,n",
        "t,Voltage,errV", "t,V,u(V)", "t,V,±", "t,V,lower,upper", "t,V,ci95", "t,V,2sigma", "t,f,ferr_hi",
        "<X>,<I>,<dI>", "t,V,error (95%)", "E,N,stat,syst", "wave,flux,ivar",
    ],
)  # fmt: skip
def test_names_that_leave_doubt_are_refused_with_the_options(server, header):
    assert "`target`" in refusal(with_header(server, header), 422, "invalid_dataset")
    assert with_header(server, header, target=header.rpartition(",")[2]).is_success


@pytest.mark.parametrize(("header", "owner"), [("x,y,dy", "y"), ("V,I,dV,dI", "I")])
def test_a_doubt_names_the_column_whose_errors_the_last_may_hold(server, header, owner):
    assert f"errors of '{owner}'. If so, name it as `sigma`" in with_header(server, header).text


def test_a_row_of_units_counts_as_units_in_brackets_do(server):
    assert send(server, "t,V,V_err\ns,V,V\n1,2,3\n4,5,6\n").json()["sigma"] == "V_err"
    assert "`sigma`" in refusal(send(server, "t,V,V_err\ns,V,mV\n1,2,3\n4,5,6\n"), 422, "invalid_dataset")


@pytest.mark.parametrize(
    "lines", ["Operator,AB\nt,y", "Operator,AB\nSample,left\nt,y\ns,mV", "t,y\n(h),cells/mL"]
)
def test_a_line_above_the_header_gives_no_names(server, lines):
    assert send(server, f"{lines}\n1,2\n3,4\n").json()["id"] == send(server, "t,y\n1,2\n3,4\n").json()["id"]


def test_a_row_that_may_be_names_or_units_is_refused(server):
    assert "header=true" in refusal(send(server, "t,y\ns,furlong\n1,2\n"), 422, "invalid_dataset")
    assert send(server, "t,y\ns,furlong\n1,2\n", header=True).json()["features"] == ["t"]


@pytest.mark.parametrize("missing", ["error", "drop"])
@pytest.mark.parametrize(
    ("cells", "text"),
    [(["#DIV/0!"] * 2,) * 2, ([5, "#REF!"],) * 2, (["#N/A"] * 2,) * 2, (["=A2+1", "=B2"], ["#N/A"] * 2)],
    ids=str,
)
def test_a_workbooks_errors_are_read_as_in_a_csv(server, cells, text, missing):
    as_text = send(server, f"x,y\n1,2\n{text[0]},{text[1]}\n3,4\n", missing=missing).json()
    assert (
        send(server, workbook([["x", "y"], [1, 2], cells, [3, 4]]), missing=missing, sheet="sheet 0").json()
        == as_text
    )
    assert as_text.get("dropped") == 1 or as_text["detail"].startswith("row 1")


def test_a_workbooks_sheets(server, clean):
    book = workbook([["well", "on", "y"], [7, True, 1.5]], [list(COLUMNS), *ROWS])
    first = send(server, book, categories="well")
    assert (first.json()["features"], codes(first)) == (["on"], ["sheet_assumed"])
    assert server.http.get(f"/v1/datasets/{first.json()['id']}/categories/well").json()["labels"] == [7]
    assert send(server, book, sheet="sheet 1").json()["id"] == clean
    assert "'sheet 0'" in refusal(send(server, book, sheet="other"), 422, "invalid_dataset")
    assert codes(send(server, SAME["units"])) == ["units_assumed"]


def test_a_workbook_is_limited_after_unzipping(server, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    assert "cells" in refusal(send(server, written(book.save)), 413, "too_large")
    body = workbook([[1, 2]] * 5000)
    with Server(tmp_path, max_dataset_bytes=2 * len(body)) as small:
        assert "decompression" in refusal(send(small, body), 413, "too_large")


def test_an_array_of_many_fields(server):
    records = np.ones(2, [(f"column {number}", "f8") for number in range(600)])
    assert len(send(server, written(np.save, arr=records)).json()["features"]) == 599


REFUSED = {
    "decimal commas": (CSV.replace(",", ";").replace(".", ","), "decimal=,"),
    "quoted decimal commas": ('a,y\n"1,5","2,5"\n', "decimal=,"),
    "bare decimal commas": ("a,y\n1,5,2,5\n3,5,4,5\n", "ragged"),
    "aligned with a blank": ("a   b   y\n1   2   3\n4       6\n7   8   9\n", "ragged"),
    "thousands": ('a,y\n1,"1,200"\n', "thousands=,"),
    "thousands by spaces": ("a,y\n1,1 200.5\n", "thousands=space"),
    "two comments that could be the header": ("# a y\n# second run\n1 2\n", "header"),
    "a comment that opens a quote": ('a,y\n1,2\n#3,"4\n5,6\n7,8"\n', "quote"),
    "a spreadsheet's error": ("a,y\n1,2\n#DIV/0!,4\n5,6\n", "row 1, column 'a'"),
    "a spreadsheet's missing cell": ("a,y\n1,2\n#N/A,4\n5,6\n", "missing"),
    "bzip2": (bz2.compress(CSV.encode()), "bzip2"),
    "feather 1": (b"FEA1" + bytes(20), "Feather"),
    "npz": (written(np.savez, a=[1]), ".npz"),
    "cut workbook": (SAME["workbook"][:-99], "damaged"),
    "empty workbook": (workbook([]), "no sheet"),
    "short row": ("a,b,y\n1,2,3\n4,5\n6,7,8\n", "ragged"),
    "short first row": ("1,2\n3,4,5\n6,7,8\n", "ragged"),
    "long row": ("a,y\n1,2\n3,4,5\n6,7\n", "ragged"),
    "late long row": ("a,y\n" + "1,2\n" * 400_000 + "3,4,5\n", "ragged"),
    "short header": ("a,y\n1,2,3\n4,5,6\n", "ragged"),
    "duplicate names": ("a,a,y\n1,2,3\n", "duplicate"),
    "duplicate keys": ('{"columns": {"a": [1], "a": [2], "y": [3]}}', "duplicate"),
    "text": ("a,y\n1,2\n3,four\n", "row 1, column 'y': 'four'"),
    "late text": ("a,y\n" + "1,2\n" * 400_000 + "x,4\n", "row 400000, column 'a'"),
    "two rows of words": ("a,y\nm,s\nmean,mean\n1,2\n", "column 'a': 'm'"),
    "text in a first row": ("1,two,3\n4,5,6\n", "header"),
    "numbered header": ("0,1,2\n" + BODY, "header=true"),
    "missing": ("a,y\n1,2\n,4\n", "row 1, column 'a': the cell is missing"),
    "missing in a first row": ("1,NA\n3,4\n", "row 0, column 'y'"),
    "infinite": ("a,y\n1,2\n3,-inf\n", "row 1, column 'y': -inf"),
    "open quote": ('a,y\n1,2\n"3,4\n5,6\n', "quote"),
    "utf-16": (CSV.encode("utf-16"), "`encoding`"),
    "latin-1": ("é,y\n1,2\n".encode("latin-1"), "`encoding`"),
    "empty": ("", "empty"),
    "header alone": ("a,y\n", "no rows"),
    "cut gzip": (SAME["gzip"][:-9], "gzip"),
    "cut parquet": (SAME["parquet"][:-20], "Parquet"),
    "cut npy": (SAME["npy"][:-8], ".npy"),
    "pickled npy": (written(np.save, arr=np.array([[{}]])), ".npy"),
    "cube": (written(np.save, arr=np.ones((2, 2, 2))), "shape"),
    "workbook": (b"PK\x03\x04rest", "xlsx"),
    "null": ({"columns": {"a": [1, None], "y": [1, 2]}}, "row 1, column 'a'"),
    "nan": ({"columns": {"a": [1, 2], "y": [float("nan"), 2]}}, "row 0, column 'y'"),
    "quoted number": ({"columns": {"a": [1, "2"], "y": [1, 2]}}, "row 1, column 'a'"),
    "unequal columns": ({"columns": {"a": [1], "y": [1, 2]}}, "differ in length"),
    "ragged matrix": ({"X": [[1], [1, 2]], "y": [1, 2]}, "row 1"),
    "no rows": ({"columns": {"y": []}}, "no rows"),
    "unknown target": ({"columns": COLUMNS, "target": "Y"}, "did you mean 'y'"),
    "two roles": ({"columns": COLUMNS, "target": "y", "features": ["y"]}, "two roles"),
    "negative weight": ({"columns": COLUMNS, "weights": "x0"}, "row 1, column 'x0'"),
    "sigma of 0": ({"columns": {"s": [1, 0], "y": [1, 2]}, "sigma": "s"}, "positive"),
    "no weight": ({"columns": {"w": [0], "y": [1]}, "weights": "w"}, "every weight"),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_refusal_names_its_cause(server, kind):
    body, cause = REFUSED[kind]
    assert cause in refusal(send(server, body), 422, "invalid_dataset")
    assert not list((server.data_dir / "spool").iterdir())


def test_roles_and_dropped_rows(server):
    text = "name,y,a,w,b\nann,1,2,1,5\nbob,NA,3,1,6\ncy,4,,1,7\ndi,5,6,3,8\n"
    data = server.register(text.encode(), target="y", weights="w", features="b,a", missing="drop")
    assert data.reply == {
        "id": data.id,
        "rows": 2,
        "features": ["b", "a"],
        "target": "y",
        "weights": "w",
        "dropped": 2,
    }
    assert data.ask("evaluate", expression="x0")["loss"] == (16 + 3 * 9) / 4
    assert server.register({"columns": COLUMNS, "weights": "y"}).reply["target"] == "x1"
    assert "targte" in refusal(send(server, CSV, targte="y"), 422, "invalid_request")


def test_large_integers_decimals_and_booleans_become_the_nearest_floats(server):
    table = pa.table({"a": [2**53 + 1], "b": pa.array(["0.3"]).cast(pa.decimal128(30, 20)), "y": [True]})
    expected = server.register({"columns": {"a": [2.0**53], "b": [0.3], "y": [1]}}).id
    assert server.register(written(pl.from_arrow(table).write_parquet)).id == expected


def test_a_damaged_file_is_read_or_refused(server):
    rng = random.Random(0)
    for kind in (
        "csv",
        "quotes",
        "gzip",
        "parquet",
        "feather",
        "polars stream",
        "npy",
        "npy records",
        "workbook",
    ):
        for _ in range(40):
            body = bytearray(SAME[kind].encode() if isinstance(SAME[kind], str) else SAME[kind])
            body[rng.randrange(len(body))] = rng.randrange(256)
            assert send(server, bytes(body)).status_code in (200, 201, 413, 422), (kind, bytes(body))


def test_list_read_and_delete(server):
    body = {"columns": {"only here": [1], "y": [2]}}
    assert [send(server, body).status_code for _ in range(2)] == [201, 200]
    data = server.register(body)
    assert server.http.get(data.path).json() == data.reply
    everything = server.http.get("/v1/datasets").json()
    assert data.reply in everything["datasets"]
    assert server.http.get("/v1/datasets?offset=1&limit=1").json() == everything | {
        "datasets": everything["datasets"][1:2]
    }
    data.ask("evaluate", expression="x0")
    assert server.http.delete(data.path).status_code == 204
    for reply in (
        server.http.get(data.path),
        server.http.delete(data.path),
        data.post("evaluate", expression="x0"),
    ):
        refusal(reply, 404, "dataset_not_found")
    assert not (server.data_dir / "columns" / f"{data.id}.npy").exists()
