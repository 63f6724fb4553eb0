"""A cluster of CPU nodes and nodes with a made-up GPU."""

import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import mining
from benchmarks.gpu import RECIPE, losses
from benchmarks.sameness import differences
from mining.execution.devices import current_device
from mining.execution.engine import LocalEngine, Runner
from tests.gpu.fake_gpu import FakeGpus

pytestmark = pytest.mark.slow


@pytest.fixture
def add_gpu_node(ray_driver):
    nodes = []
    yield lambda: nodes.append(ray_driver.add_worker(gpus=1)) or nodes[-1]
    for node in nodes:
        if node in ray_driver.nodes.worker_nodes:
            ray_driver.nodes.remove_node(node, allow_graceful=True)  # Ray would offer a killed one to the next job


@pytest.fixture
def fake_gpus(monkeypatch):
    from ray_jobs.resources import Request
    from tests.ray.made_up_gpus import OnFakeGpu

    monkeypatch.setattr("ray_jobs.engine.SharedWork", OnFakeGpu)
    monkeypatch.setattr("ray_jobs.shards.EMBED_ON_GPU", Request(0, 1))  # one actor a GPU: each imports torch


def sign(step):
    def signed(rows):
        import ray

        context = ray.get_runtime_context()
        place = {"node": context.get_node_id(), "actor": bool(context.get_actor_id()), "device": current_device().name}
        time.sleep(0.2)
        return rows.append_column(step, pa.array([place] * len(rows)))

    return signed


def shards(count):
    return [pa.table({"number": [number] * 3}) for number in range(count)]


def test_a_worker_that_cannot_use_its_gpu_fails_clearly(on_ray, add_gpu_node, tiles, tiny, tmp_path):
    add_gpu_node()
    with pytest.raises(mining.InputError, match=r"^The machine \S+ cannot compute on cuda:0: .*--device cpu\.$"):
        mining.mine(tiles, tmp_path / "catalog", engine=on_ray, **tiny)
    assert Runner(on_ray, device="cpu").engine.hardware() == ["CPU"]


def test_gpus_are_asked_of_the_autoscaler_and_cpu_nodes_feed_them(on_ray, ray_driver, add_gpu_node, fake_gpus):
    from ray.autoscaler.v2.sdk import get_cluster_status

    def gpu_is_waited_for():
        """As Ray's autoscaler reads it."""
        demands = get_cluster_status(ray_driver.address).resource_demands.ray_task_actor_demand
        return any("GPU" in each.bundle for demand in demands for each in demand.bundles_by_count)

    with ThreadPoolExecutor() as pool:
        job = pool.submit(
            Runner(on_ray, device="cuda").map_shards, "work", sign("decoded"), sign("embedded"), shards(30)
        )
        while not (job.done() or gpu_is_waited_for()):
            time.sleep(0.2)
        added = add_gpu_node()
        rows = pa.concat_tables(job.result()).to_pylist()
    assert [row["number"] for row in rows] == [number // 3 for number in range(90)]
    assert {tuple(row["embedded"].values()) for row in rows} == {(added.node_id, True, "cuda:0")}
    assert {(row["decoded"]["actor"], row["decoded"]["device"]) for row in rows} == {(False, "cpu")}
    assert {row["decoded"]["node"] for row in rows} - {added.node_id}


def test_a_stage_outlives_a_gpu_node_and_ends_with_the_last(on_ray, ray_driver, add_gpu_node, fake_gpus, monkeypatch):
    monkeypatch.setenv("FIELDMARK_WAIT_SECONDS", "1")
    nodes, engine = [add_gpu_node(), add_gpu_node()], on_ray.on_device("auto")

    def run(done):
        for index, rows in engine.map_shards(sign("decoded"), sign("embedded"), shards(40)):
            done.append(index)
            if len(done) == 3:
                [working] = [node for node in nodes if node.node_id == rows["embedded"][0]["node"].as_py()]
                ray_driver.nodes.remove_node(working, allow_graceful=False)
        return done

    assert sorted(run([])) == list(range(40))
    with pytest.raises(mining.InputError, match=r"^No node of the Ray cluster has a GPU"):
        run([])


def test_both_engines_give_the_same_catalog_on_a_gpu(on_ray, add_gpu_node, fake_gpus, tiles, tiny, tmp_path):
    from mining.features import backbone

    add_gpu_node()
    options = {"method": "all", "category": ["0000", "0001"], **tiny}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIELDMARK_CACHE", str(tmp_path / "ray-cache"))
        there = mining.mine(tiles, tmp_path / "ray", engine=on_ray, **options)
        patch.setenv("FIELDMARK_CACHE", str(tmp_path / "local-cache"))
        FakeGpus(patch)
        here = mining.mine(tiles, tmp_path / "local", engine=LocalEngine(1), **options)
    backbone._load.cache_clear()
    assert len(here.query("SELECT DISTINCT method FROM patterns")) >= 3
    assert differences(there, here) == []


def test_fine_tuning_on_a_gpu_node(on_ray, add_gpu_node, fake_gpus, tiles, tiny, tmp_path, monkeypatch):
    from tests.ray.made_up_gpus import train_on_fake_gpu

    add_gpu_node()
    monkeypatch.setattr("ray_jobs.train.run_worker", train_on_fake_gpu)
    options = {"config": {"finetune": RECIPE}, "category": ["0000", "0001"], **tiny}
    engine = LocalEngine()
    engine.train = on_ray.train  # only training goes there
    found = []
    for name, used in ("there", engine), ("here", None):
        monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / f"{name}-cache"))
        found.append(losses(mining.mine(tiles, tmp_path / name, engine=used, **options)))
    assert found[0] == pytest.approx(found[1], rel=0.1)
