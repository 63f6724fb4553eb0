import ntpath
import os
import posixpath
from functools import partial
from itertools import permutations
from pathlib import Path

import pyarrow as pa
import pytest

from mining import InputError
from mining.errors import Outage
from mining.execution.devices import BFLOAT16, FLOAT16, FLOAT32, Device
from mining.execution.engine import Runner
from mining.features.device import inference_dtype

pytestmark = pytest.mark.long


def run(engine, work, placement, count=40, **options):
    """What `work` gives for each number. A shard is a table of one row."""
    if placement != "shards":
        return Runner(engine).map("work", work, range(count), placement, **options)
    shards = [pa.table({"number": [number]}) for number in range(count)]
    results = Runner(engine).map_shards("work", refuse_all, partial(on_row, work), shards)
    return pa.concat_tables(results)["result"].to_pylist()


def on_row(work, shard):
    return pa.table({"result": [work(shard["number"][0].as_py())]})


def refuse_all(shard):
    raise AssertionError("Without GPUs, nothing is decoded apart.")


def refuse_three(number):
    if number == 3:
        raise Outage("Three is refused.")
    return number


def crash(marks, number):
    """Item 1 ends its process once, and item 2 always."""
    mark = marks / str(number)
    if number == 2 or (number == 1 and not mark.exists()):
        mark.touch()
        os._exit(1)
    return number


class Remembers:
    calls = 0

    def __call__(self, number):
        import torch

        self.calls += 1
        return [os.getpid(), self.calls, number, torch.get_num_threads()]


@pytest.mark.parametrize("placement", ["shards", pytest.param("actors", marks=pytest.mark.slow), "tasks"])
def test_two_single_threaded_processes_do_each_item_once_and_keep_their_work(on_ray, placement):
    results = run(on_ray, Remembers(), placement)
    assert [(number, threads) for *_, number, threads in results] == [(number, 1) for number in range(40)]
    calls = {process: count for process, count, *_ in sorted(results)}
    assert len(calls) <= 2
    assert sum(calls.values()) == 40

    with pytest.raises(Outage, match=r"^Three is refused\.$"):
        run(on_ray, refuse_three, placement)


def is_an_actor(item):
    import ray

    return ray.get_runtime_context().get_actor_id() is not None


@pytest.mark.slow
def test_many_units_get_actors_and_outlive_a_node(ray_driver, on_ray):
    assert not any(Runner(on_ray).map("few", is_an_actor, range(4), "actors"))
    done = {}
    for index, result in on_ray.map(is_an_actor, range(2000), "actors"):
        assert index not in done
        done[index] = result
        if len(done) == 500:
            ray_driver.nodes.remove_node(next(iter(ray_driver.nodes.worker_nodes)), allow_graceful=False)
    ray_driver.add_worker()
    assert done == dict.fromkeys(range(2000), True)


def test_a_device_that_no_node_has_is_refused(on_ray, monkeypatch):
    monkeypatch.setenv("FIELDMARK_WAIT_SECONDS", "0")
    with pytest.raises(InputError, match="No node of the Ray cluster has a GPU"):
        Runner(on_ray, device="cuda").engine.hardware()


@pytest.mark.parametrize("precisions", [*permutations([BFLOAT16, FLOAT32]), (BFLOAT16, BFLOAT16)])
def test_nodes_of_mixed_precisions_all_use_float32(on_ray, precisions):
    engine = on_ray.on_device("auto")
    engine._nodes = [(Device("cpu", precision), ["CPU"]) for precision in precisions]
    used = list(engine.map(lambda _: str(inference_dtype()), [0], "tasks"))
    assert used == [(0, FLOAT32 if FLOAT32 in precisions else BFLOAT16)]


@pytest.mark.parametrize(
    ("nodes", "rooms", "team"),
    [
        ([{"CPU": 8}], [8, 0, 0], (4, {"CPU": 2})),
        ([{"CPU": 7, "GPU": 1}, {"CPU": 32}], [39, 4, 4], (1, {"GPU": 0.75, "CPU": 7})),
        ([{"CPU": 96, "GPU": 4}, {"CPU": 2, "GPU": 1}], [98, 18, 20], (4, {"GPU": 0.75, "CPU": 2})),
    ],
)
def test_requests_follow_the_cluster(monkeypatch, nodes, rooms, team):
    from ray_jobs.resources import EMBED_ON_GPU, FIT_ON_GPU, ON_CPU
    from ray_jobs.train import _scaling

    dead = {"Alive": False, "Resources": {"CPU": 1, "GPU": 8}}
    monkeypatch.setattr("ray.nodes", lambda: [dead, *({"Alive": True, "Resources": has} for has in nodes)])
    assert [request.room() for request in (ON_CPU, FIT_ON_GPU, EMBED_ON_GPU)] == rooms
    scaling = _scaling(Device("cuda:0", FLOAT16) if rooms[1] else Device("cpu", FLOAT32), workers=4)
    assert (scaling.num_workers[1], scaling.resources_per_worker) == team


@pytest.mark.slow
@pytest.mark.parametrize("placement", ["shards", "actors", "tasks"])
def test_an_item_that_crashes_its_worker_is_repeated_and_then_given_up(on_ray, tmp_path, placement):
    if placement == "shards":
        with pytest.raises(InputError, match="died at every attempt"):
            run(on_ray, partial(crash, tmp_path), placement)
    else:
        results = run(on_ray, partial(crash, tmp_path), placement, if_lost=lambda error: "lost")
        assert results == [0, 1, "lost", *range(3, 40)]


def test_the_private_ray_gets_another_home_on_every_platform(monkeypatch):
    from ray_jobs.private_ray import private_ray

    monkeypatch.setattr(os, "environ", os.environ.copy())
    with private_ray(lambda _: [module.expanduser("~") for module in (posixpath, ntpath)]) as homes:
        assert all(Path(home, "ray_bootstrap_config.yaml").is_file() for home in homes)
        assert ntpath.expanduser("~") == posixpath.expanduser("~") not in homes
