"""Shards, streamed here or on Dask, agree with the unsplit data."""

import gc
import gzip
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import distributed
import numpy as np
import pandas as pd
import pytest
from dask.task_spec import Task
from distributed.spans import Span

from benchmarks.workload import dataset, finite_trees
from srgrad import Client, InvalidDataset, InvalidRequest, Unavailable
from srgrad_engine.losses.table import LOSSES
from tests.processes import BIN, Cluster, Program, Server, eventually, free_port, lasting

RNG = np.random.default_rng(0)
X = RNG.uniform(0.1, 2, 9000)
FRAME = pd.DataFrame({"x0": X, "w": RNG.integers(0, 3, 9000) / 2, "y": (RNG.random(9000) < X / 2) * 1.0})
MODEL, THETA = "t0*log(x0) + t1*exp(t2*x0)", [1.0, 0.5, -0.3]
CUTS = [(0, 100), (100, 8500), (8500, 8503), (8503, 9000)]


def split(client):
    return client.join(client.register(FRAME[start:stop], weights="w").id for start, stop in CUTS)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with Cluster(folder) as running, Server(folder, dask_scheduler=running.address) as server:
        running.client = Client(server.url)
        yield running


@pytest.fixture(params=["streamed", "dask"])
def sharded(request, client):
    return split(client if request.param == "streamed" else request.getfixturevalue("cluster").client)


@pytest.fixture(scope="module")
def whole(client):
    return client.register(FRAME, weights="w")


def test_every_loss(whole, sharded):
    assert (sharded.rows, len(sharded.shards)) == (9000, 4)
    for loss in LOSSES:
        model = f"exp({MODEL})" if loss == "density" else MODEL
        theta = [*THETA, 0.4] if loss == "negative_binomial" else THETA
        ours, theirs = (data.evaluate(model, theta, loss=loss) for data in (sharded, whole))
        assert (ours.loss, *ours.gradient) == pytest.approx((theirs.loss, *theirs.gradient), rel=1e-11)
        ours, theirs = (
            data.derivatives(model, theta, loss=loss, hessian=True)["hessian"] for data in (sharded, whole)
        )
        assert ours == pytest.approx(theirs, rel=1e-10)


@pytest.mark.parametrize("rows", [range(50, 8502), [8999, 3, 8501, 3, 200], {"sample": 700, "seed": 3}])
def test_chosen_rows_keep_their_order(whole, sharded, rows):
    count = len(whole.predict("x0", rows=rows))
    asked = {"jacobian": True, "vjp": np.arange(count), "inputs": True, "rows": rows}
    for key, values in sharded.derivatives(MODEL, THETA, **asked).items():
        assert values == pytest.approx(whole.derivatives(MODEL, THETA, **asked)[key], rel=1e-11)
    causes = [data.evaluate("log(x0 - 1.9)", rows=rows, explain=True).cause for data in (sharded, whole)]
    assert causes[0] == causes[1] is not None
    fits = [
        data.fit(MODEL, THETA, method="adam", max_iterations=5, batch_size=4, rows=rows)
        for data in (sharded, whole)
    ]
    assert fits[0].theta == pytest.approx(fits[1].theta, rel=1e-9)


@pytest.mark.parametrize("loss", ["rmse", "gaussian", "bernoulli"])
def test_fit_and_report(whole, sharded, loss):
    model = "t0*log(x0) + t1*t2*x0 + t3"
    ours, theirs = (
        data.fit(model, np.ones(4), loss=loss, validation_rows=range(8000, 9000)) for data in (sharded, whole)
    )
    assert (ours.loss, ours.validation_loss, ours.theta[0]) == pytest.approx(
        (theirs.loss, theirs.validation_loss, theirs.theta[0]), rel=1e-7
    )
    ours, theirs = (data.report(model, theirs.theta, loss=loss) for data in (sharded, whole))
    assert (ours.rank, ours.mdl, *ours.metrics.values()) == pytest.approx(
        (3, theirs.mdl, *theirs.metrics.values()), rel=1e-10
    )
    np.testing.assert_allclose(ours.standard_errors, theirs.standard_errors, 1e-8)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"rows": [8999, 3, 8501, 3, 200, 7, 9, 8700]}])
def test_fits_on_shards_at_hand_have_the_bits_of_those_on_dask(client, cluster, options):
    models = [
        MODEL,
        "t0*t1*x0 + t2",
        "t0*sqrt(t1*floor(x0)) + t2",
        "log(t0 - x0) + t1*t2",
        "t0*exp(sin(x0)*t1) + t2",
    ]
    here, there = (
        [
            repr((fit.loss, fit.theta.tolist(), fit.evaluations, fit.warnings))
            for fit in split(own).fit_batch(models, [THETA] * 5, max_iterations=8, **options)
        ]
        for own in (client, cluster.client)
    )
    assert here == there


def test_a_job_on_shards(whole, sharded):
    [result] = sharded.submit([MODEL], [THETA], kind="evaluate").wait()
    assert result.loss == pytest.approx(whole.evaluate(MODEL, THETA).loss, rel=1e-12)


def test_refusals(client):
    data = split(client)
    with pytest.raises(InvalidDataset, match="equal columns"):
        client.join([data.shards[0], client.register(FRAME).id])
    with pytest.raises(InvalidRequest, match="is a shard of"):
        client.dataset(data.shards[0]).delete()
    with pytest.raises(InvalidRequest, match="row 3 holds 2"):
        client.join([client.register({"y": y}).id for y in ([0, 1], [1, 2])]).evaluate("0", loss="bernoulli")


@pytest.fixture(scope="module")
def small_limit(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("small"), max_dataset_bytes=60_000) as server:
        yield Client(server.url)


@pytest.mark.parametrize("kind", ["frame", "csv", "bare.csv.gz", "parquet", "arrow", "npy"])
def test_the_client_splits_what_is_too_large(small_limit, tmp_path, kind):
    path, frame = tmp_path / f"data.{kind}", FRAME[["x0", "y"]]
    writers = {
        "frame": lambda: None,
        "csv": lambda: path.write_text(
            '\ufeff"A title,\non two lines"\n\n' + frame.to_csv().replace("\n", "\r\n\r\n")
        ),
        "bare.csv.gz": lambda: path.write_bytes(
            gzip.compress(frame.to_csv(index=False, header=False).encode())
        ),
        "parquet": lambda: frame.set_axis(frame.index[::-1].to_numpy()).to_parquet(path),
        "arrow": lambda: frame.to_feather(path, chunksize=1000),
        "npy": lambda: np.save(path, frame.to_numpy()),
    }
    writers[kind]()
    data = small_limit.register(frame if kind == "frame" else path)
    assert (len(data.shards) > 1, data.features) == (True, ["x0"])
    assert (data.predict("x0").tolist(), data.targets().tolist()) == (X.tolist(), FRAME.y.tolist())


def test_each_worker_maps_only_its_shards_and_keeps_them(tmp_path):
    with Cluster(tmp_path) as cluster, Server(tmp_path, dask_scheduler=cluster.address) as server:
        data = split(Client(server.url))
        for _ in range(3):
            data.evaluate(MODEL, THETA)
        mapped = [
            {entry.path[-36:-4] for entry in program.family()[0].memory_maps() if entry.path.endswith(".npy")}
            for program in (*cluster.workers, server)
        ]
        assert sorted(map(sorted, mapped)) == sorted(
            [[], sorted(data.shards[::2]), sorted(data.shards[1::2])]
        )


def test_the_scheduler_keeps_nothing_of_finished_requests(cluster):
    def records():
        gc.collect()
        return sum(type(each) in (Task, Span) for each in gc.get_objects())

    data = split(cluster.client)
    with distributed.Client(cluster.address, set_as_default=False) as observer:
        for _ in range(30):
            data.evaluate(MODEL, THETA)
            # Dask starts a new span after each pause.
            time.sleep(0.02)
        assert observer.run_on_scheduler(records) < 10


def executed(cluster):
    with distributed.Client(cluster.address, set_as_default=False) as observer:
        return min(observer.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_a_worker_killed_mid_job(tmp_path, client):
    rows = dataset(2000)
    texts, thetas = zip(*((tree.text, tree.theta) for tree in finite_trees("mixed", 500, rows)), strict=True)
    expected, copies = lasting(4, lambda: client.register(rows).fit_batch(texts, thetas, max_iterations=150))
    with Cluster(tmp_path) as cluster, Server(tmp_path, dask_scheduler=cluster.address) as server:
        job = Client(server.url).register(rows).submit(texts * copies, thetas * copies, max_iterations=150)
        eventually(lambda: executed(cluster), 120)
        cluster.workers[0].kill()
        assert job.progress().state == "running"
        fits = job.wait()
    assert [(fit.loss, fit.theta.tolist()) for fit in fits] == [
        (fit.loss, fit.theta.tolist()) for fit in expected * copies
    ]


def test_a_worker_killed_mid_fit(tmp_path, client):
    options = {"method": "adam", "max_iterations": 400}
    with (
        Cluster(tmp_path) as cluster,
        Server(tmp_path, dask_scheduler=cluster.address) as server,
        ThreadPoolExecutor() as threads,
    ):
        data = split(Client(server.url, retries=0))
        fitting = threads.submit(data.fit, MODEL, THETA, **options)
        eventually(lambda: executed(cluster) > 10, 120)
        cluster.workers[0].kill()
        assert not fitting.done()
        assert fitting.result().theta.tolist() == split(client).fit(MODEL, THETA, **options).theta.tolist()
        cluster.workers[1].kill()
        with pytest.raises(Unavailable, match="no workers"):
            data.evaluate(MODEL, THETA)


def test_columns_reach_workers_through_s3(tmp_path, whole):
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    s3 = {name.upper(): value for name, value in keys.items()}
    s3 |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    with Program([BIN / "moto_server", "--host", "127.0.0.1", "--port", port], tmp_path, s3, port):
        bucket = boto3.resource("s3", "us-east-1", endpoint_url=endpoint, **keys).create_bucket(
            Bucket="columns"
        )
        with (
            Cluster(tmp_path, environment=s3 | {"SRGRAD_DATA_DIR": "own disk"}) as cluster,
            Server(
                tmp_path, environment=s3, dask_scheduler=cluster.address, columns_url="s3://columns/lab"
            ) as server,
        ):
            data = split(Client(server.url))
            assert data.evaluate(MODEL, THETA).loss == pytest.approx(
                whole.evaluate(MODEL, THETA).loss, rel=1e-12
            )
            assert [len(list(worker.folder.glob("own disk/columns/*"))) for worker in cluster.workers] == [
                2,
                2,
            ]
            assert {stored.key for stored in bucket.objects.all()} == {
                f"lab/{shard}.npy" for shard in data.shards
            }


def test_several_targets_and_systems_on_dask(cluster, client):
    frame = FRAME.assign(z=np.where(X < 1, np.nan, X**2 + RNG.normal(0, 0.1, len(X))))
    roles = {"target": ["y", "z"], "weights": "w"}
    parts = (cluster.client.register(frame[start:stop], **roles).id for start, stop in CUTS)
    sharded, whole = cluster.client.join(parts), client.register(frame, **roles)
    for model in ("y = t0*x0; z = t1*x0^2", "dy/dt = t0; dz/dt = t1*y; y(0) = 0; z(0) = 0"):
        ours, theirs = (data.fit(model, [1, 1], report=True) for data in (sharded, whole))
        np.testing.assert_allclose(ours.theta, theirs.theta, rtol=1e-7)
        np.testing.assert_allclose(ours.report.intervals, theirs.report.intervals, rtol=1e-7)
