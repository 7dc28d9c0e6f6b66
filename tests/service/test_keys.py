"""Several keys on one deployment: each has its own data, and none learns of another's."""

import json

import pytest

from srgrad import Client, InvalidRequest, NotFound, Unauthorized
from tests.processes import BIN, Redis, Server, eventually, printed, refusal

MAIN = "the main key"
LINE = {"x0": [1.0, 2.0], "y": [2.0, 4.0]}


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def replicas(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    with Redis(folder) as redis:
        shared = {"api_key": MAIN, "data_dir": folder / "data", "log_level": "debug"}
        shared["redis_url"] = redis.url if request.param == "redis" else None
        with Server(folder / "a", **shared) as first, Server(folder / "b", **shared) as second:
            yield first, second
            assert "Traceback" not in first.log.read_text() + second.log.read_text()


class Lab:
    def __init__(self, replicas):
        self.first, self.second = replicas
        self.main = Client(self.first.url, api_key=MAIN)
        self.keys = {name: self.main.create_key(name) for name in ("ada", "bo")}
        self.ada, self.bo = (
            Client(s.url, api_key=key) for s, key in zip(replicas, self.keys.values(), strict=True)
        )

    def as_bo(self, method, path, **options):
        return self.second.http.request(
            method, path, headers={"Authorization": f"Bearer {self.keys['bo']}"}, **options
        )


@pytest.fixture
def lab(replicas):
    lab = Lab(replicas)
    yield lab
    uses = lab.main.keys()
    for use in uses:
        lab.main.revoke_key(use["name"])
    for data in sorted(lab.main.datasets(), key=lambda data: not data.shards):
        data.delete(purge=True)
    for job in lab.main.jobs():
        job.cancel(purge=True)


def test_every_route_answers_for_anothers_data_as_for_none(lab):
    data = lab.ada.register(LINE | {"well": ["a", "b"]}, categories="well")
    job = data.submit(["t0*x0"])
    job.wait()
    theirs = {"dataset": data.id, "job": job.ids[0], "tree": data.compile("t0*x0").id, "name": "well"}
    absent = theirs | {"dataset": "0" * 32, "job": "1" * 32}
    paths = lab.as_bo("GET", "/openapi.json").json()["paths"]
    routes = [
        (method, path) for path in paths if "{dataset}" in path or "{job}" in path for method in paths[path]
    ]
    assert len(routes) >= 20
    for method, path in routes:
        one, other = (
            lab.as_bo(method, path.format(**ids), json={"expression": "x0"}) for ids in (theirs, absent)
        )
        text = one.text.replace(data.id, absent["dataset"]).replace(job.ids[0], absent["job"])
        assert (one.status_code, text) == (404, other.text), path
    with pytest.raises(NotFound):
        lab.bo.join([data.id])
    assert (lab.bo.datasets(), lab.bo.jobs()) == ([], [])
    for client in (lab.ada, lab.main):
        seen = client.dataset(data.id)
        assert seen.evaluate(seen.tree(theirs["tree"]), [2]).loss == 0
        assert [each.ids for each in client.jobs()] == [job.ids]


def test_equal_data_is_shared_unseen_and_stays_until_the_last_claim_goes(lab):
    hers = lab.ada.register(LINE)
    tree = hers.compile("t0*x0")
    assert [lab.as_bo("POST", "/v1/datasets", json={"columns": LINE}).status_code for _ in range(2)] == [
        201,
        200,
    ]
    his = lab.bo.dataset(hers.id)
    with pytest.raises(NotFound):
        his.tree(tree.id)
    assert not his.compile("t0*x0").cached
    joined = lab.ada.join([hers.id, hers.id])
    with pytest.raises(InvalidRequest, match="shard"):
        hers.delete()
    his.delete()
    with pytest.raises(NotFound):
        his.evaluate("x0")
    assert joined.fit("t0*x0").theta == pytest.approx([2])
    joined.delete()
    hers.delete()
    assert (lab.main.datasets(), list(lab.first.data_dir.glob("columns/*.npy"))) == ([], [])


def test_the_main_key_owns_what_came_first_and_deletes_for_others_only_when_asked(lab):
    first = lab.main.register(LINE)
    lab.ada.register(LINE).delete()
    assert first.evaluate("2*x0").loss == 0
    hers = lab.ada.register(LINE)
    first.delete()
    with pytest.raises(InvalidRequest, match="belongs to ada"):
        first.delete()
    with pytest.raises(Unauthorized):
        hers.delete(purge=True)
    assert hers.evaluate("2*x0").loss == 0
    first.delete(purge=True)
    assert lab.ada.datasets() == []


def test_a_revoked_key_stops_on_every_replica_and_its_name_inherits_nothing(lab):
    data = lab.bo.register(LINE)
    lab.main.revoke_key("bo")
    eventually(lambda: lab.as_bo("GET", f"/v1/datasets/{data.id}").status_code == 401, 2)
    assert Client(lab.second.url, api_key=lab.main.create_key("bo")).datasets() == []
    assert [each.id for each in lab.main.datasets()] == [data.id]
    for name, cause in (("bo", "already"), ("a/b", "name"), ("", "name")):
        with pytest.raises(InvalidRequest, match=cause):
            lab.main.create_key(name)
    with pytest.raises(NotFound):
        lab.main.revoke_key("nobody")


def test_only_the_main_key_sees_keys_and_their_use(lab):
    lab.ada.register({"x0": range(1000), "y": range(1000)}).submit(["t0*x0"]).wait()
    for method, path in (
        ("GET", "/v1/keys"),
        ("POST", "/v1/keys"),
        ("DELETE", "/v1/keys/ada"),
        ("GET", "/metrics"),
    ):
        refusal(lab.as_bo(method, path), 403, "forbidden")
    ada, bo = lab.main.keys()
    assert (ada["name"], ada["datasets"], ada["jobs"], bo["stored_bytes"]) == ("ada", 1, 1, 0)
    assert 16_000 <= ada["stored_bytes"] < 17_000
    metrics = lab.first.http.get("/metrics", headers={"Authorization": f"Bearer {MAIN}"}).text
    assert f'srgrad_key_stored_bytes{{key="ada"}} {ada["stored_bytes"]}' in metrics
    assert 'srgrad_key_work_seconds_total{key="ada"}' in metrics
    written = b"".join(file.read_bytes() for file in lab.first.folder.parent.rglob("*") if file.is_file())
    assert b"ada:" in written
    assert not any(key.encode() in written for key in lab.keys.values())


def test_the_command(lab):
    def keys(*arguments):
        return printed(
            [BIN / "srgrad", "keys", "--url", lab.first.url, *arguments], env={"SRGRAD_API_KEY": MAIN}
        )

    assert Client(lab.second.url, api_key=keys("--create", "cy").strip()).datasets() == []
    assert "cy" in keys()
    assert [use["name"] for use in json.loads(keys("--revoke", "bo", "--json"))] == ["ada", "cy"]


def test_a_server_without_a_key_makes_none(server):
    assert "SRGRAD_API_KEY" in refusal(server.post("/v1/keys", {"name": "ada"}), 403, "forbidden")
