"""Several targets and systems over plain HTTP, and after a restart."""

import numpy as np

from srgrad import Client
from tests.processes import Server

COLUMNS = {"time": [0, 1, 2], "u": [2, None, 0.5], "v": [0, 1, None]}
PAIR = "u = t0*2^-time; v = t0 - u"
SYSTEM = "du/dt = -log(2)*u; u(0) = t0; v = t0 - u"
EXPECTED = [[2, 0], [1, 1], [0.5, 1.5]]


def test_json_has_a_list_for_each_row(server):
    added = server.http.post("/v1/datasets", json={"columns": COLUMNS, "target": ["u", "v"]}).json()
    as_csv = server.http.post("/v1/datasets?target=u,v", content=b"time,u,v\n0,2,0\n1,,1\n2,0.5,NA\n")
    assert (as_csv.json(), added["targets"]) == (added, ["u", "v"])
    for model in (PAIR, SYSTEM):
        asked = {"expression": model, "theta": [2], "targets": True}
        reply = server.http.post(f"/v1/datasets/{added['id']}/predict", json=asked).json()
        np.testing.assert_allclose(reply["predictions"], EXPECTED, atol=1e-7)
        assert reply["targets"] == [[2, 0], [None, 1], [0.5, None]]


def test_what_was_stored_opens_after_a_restart(tmp_path):
    with Server(tmp_path) as server, Client(server.url) as client:
        data = client.register(COLUMNS, target=["u", "v"])
        trees = [data.compile(model) for model in (PAIR, SYSTEM)]
    with Server(tmp_path) as server, Client(server.url) as client:
        data = client.dataset(data.id)
        for tree in trees:
            assert data.tree(tree.id).expression == tree.expression
            np.testing.assert_allclose(data.predict(data.tree(tree.id), [2]), EXPECTED, atol=1e-7)
        np.testing.assert_allclose(data.evaluate(PAIR, [4], loss="sse").loss, 4 + 0.25 + 1)
