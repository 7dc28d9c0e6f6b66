"""Columns of labels: from every format, through shards and across a restart."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from srgrad import Client, InvalidDataset, InvalidRequest, NotFound, TooLarge
from tests.processes import Server, refusal

WELLS, X, Y = ["B1", "A10", "A2", "B1", "é"], [1.0, 2, 3, 4, 5], [2.0, 4, 6, 8, 10.5]
COLUMNS = {"well": WELLS, "x": X, "y": Y}


def test_every_format_gives_one_dataset(server, client, tmp_path):
    first = server.register({"columns": COLUMNS, "categories": ["well"]})
    assert (first.reply["features"], first.reply["categories"]) == (["x"], {"well": 4})
    assert server.http.get(f"{first.path}/categories/well").json() == {
        "labels": ["A10", "A2", "B1", "é"],
        "rows": [1, 1, 2, 1],
    }
    frame, polars, array = pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS), io.BytesIO()
    frames = [
        COLUMNS,
        frame,
        frame.astype({"well": pd.CategoricalDtype(["unused", "é", "B1", "A2", "A10"])}),
        frame.set_index("well"),
        polars,
        polars.with_columns(pl.col("well").cast(pl.Categorical)),
        polars.with_columns(pl.col("well").cast(pl.Enum(["é", "B1", "A2", "A10", "unused"]))),
    ]
    assert {client.register(data, categories="well").id for data in frames} == {first.id}
    frames[2].to_parquet(tmp_path / "data.parquet")
    frames[5].write_ipc(tmp_path / "data.arrow")
    np.save(array, np.rec.fromarrays([WELLS, X, Y], names=list(COLUMNS)))
    padded = "\ufeffwell; x; y\r\n" + "".join(
        f" {w} ;{x};{y}\r\n" for w, x, y in zip(WELLS, X, Y, strict=True)
    )
    files = [
        *((tmp_path / name).read_bytes() for name in ("data.parquet", "data.arrow")),
        array.getvalue(),
        padded.encode(),
    ]
    assert {server.register(file, categories="well").id for file in files} == {first.id}


def test_an_unused_polars_categorical_is_left_out(client):
    frame = pl.DataFrame(COLUMNS).with_columns(pl.col("well").cast(pl.Categorical))
    assert client.register(frame, features=["x"]).features == ["x"]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ([10, 9, -1], [-1, 9, 10]),
        (["10", "9", "-1"], [-1, 9, 10]),
        ([10.0, 9.0, -1.0], [-1, 9, 10]),
        ([2**62 + 1, 2**62, 0], [0, 2**62, 2**62 + 1]),
        (["10", "9", "09"], ["09", "10", "9"]),
        (["b", "NA", "B"], ["B", "NA", "b"]),
    ],
)
def test_the_order_of_labels(server, client, cells, labels):
    columns = {"id": cells, "y": [1, 2, 3]}
    data = client.register(columns, categories=["id"])
    assert list(data.labels("id")) == labels
    assert server.register({"columns": columns, "categories": ["id"]}).id == data.id


def test_missing_and_bad_labels(server, client):
    columns = {"well": ["a", None, "b", "c"], "y": [1, 2, 3, None]}
    with pytest.raises(InvalidDataset, match="row 1, column 'well': the cell is missing"):
        client.register(columns, categories="well")
    data = client.register(columns, categories="well", missing="drop")
    assert data.labels("well") == {"a": 1, "b": 1}
    with pytest.raises(InvalidDataset, match=r"row 1, column 'dose': 0\.5 is no label"):
        client.register({"dose": [1, 0.5], "y": [1, 2]}, categories="dose")
    assert client.register(COLUMNS).ignored == ["well"]
    with pytest.raises(InvalidDataset, match="in `categories`"):
        client.register(COLUMNS, features=["well", "x"])
    with pytest.raises(NotFound, match="no category 'y'"):
        data.labels("y")
    body = {"columns": {"well": [["a"]], "y": [1]}, "categories": ["well"]}
    assert "no label" in refusal(server.post("/v1/datasets", body), 422, "invalid_dataset")
    with pytest.raises(InvalidRequest, match="'well' is not a feature"):
        data.evaluate("well")


def test_a_million_labels_and_no_more(local):
    ids = np.arange(1_000_001)[::-1]
    data = local.register({"id": ids[1:], "y": 2.0 * ids[1:]}, categories="id")
    assert data.categories == {"id": 1_000_000}
    assert data.predict("t0[id]", np.arange(1e6), rows=[0, 5]).tolist() == [999_999, 999_994]
    with pytest.raises(TooLarge, match="1,000,000 labels"):
        local.register({"id": ids, "y": ids}, categories="id", shard_bytes=1 << 30)


def test_labels_survive_shards_that_differ_and_a_restart(tmp_path):
    parts = [{"id": [10, 9, 10], "y": [1, 2, 3]}, {"id": ["x", "9"], "y": [5, 4]}]
    with Server(tmp_path) as server, Client(server.url) as client:
        joined = client.join([client.register(part, categories="id").id for part in parts])
        tree = joined.compile("t0[id]")
    with Server(tmp_path) as server, Client(server.url) as client:
        data = client.dataset(joined.id)
        assert data.labels("id") == {"10": 2, "9": 2, "x": 1}
        assert data.tree(tree.id).names == ("t0[10]", "t0[9]", "t0[x]")
        assert data.fit(tree).theta == pytest.approx([2, 3, 5])
        assert data.fit_groups("t0", by="id").theta[:, 0] == pytest.approx([2, 3, 5])
        assert data.predict(tree, [1, 2, 3]).tolist() == [1, 2, 1, 3, 2]
