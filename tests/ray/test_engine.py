import os
from functools import partial
from pathlib import Path

import pytest

from mining import InputError
from mining.execution.engine import Runner

PLACEMENTS = ["shards", "actors", "tasks"]


def refuse_three(item):
    if item == [3]:
        raise InputError("Three is refused.")


def crash(marks, item):
    """Item 1 ends its process once, and item 2 always."""
    mark = marks / str(item[0])
    if item == [2] or (item == [1] and not mark.exists()):
        mark.touch()
        os._exit(1)
    return item[0]


class Remembers:
    calls = 0

    def __call__(self, item):
        import torch

        self.calls += 1
        return os.getpid(), self.calls, item, torch.get_num_threads()


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_two_single_threaded_processes_do_each_item_once_and_keep_their_work(on_ray, placement):
    items = [[number] for number in range(40)]
    results = Runner(on_ray).map("work", Remembers(), items, placement)
    assert [(item, threads) for *_, item, threads in results] == [(item, 1) for item in items]
    calls = {process: count for process, count, *_ in sorted(results)}
    assert len(calls) <= 2
    assert sum(calls.values()) == 40

    with pytest.raises(InputError, match=r"^Three is refused\.$"):
        list(on_ray.map(refuse_three, items, placement))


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


def test_a_request_that_no_node_can_meet_is_refused(on_ray, monkeypatch):
    from ray_jobs.resources import Request

    monkeypatch.setenv("FIELDMARK_WAIT_SECONDS", "0")
    with pytest.raises(InputError, match=r"No node .* has 1 CPU and 0\.25 GPU"):
        Request(1, 0.25).await_room()


@pytest.mark.parametrize(
    ("nodes", "shards", "actors"),
    [
        ([{"CPU": 8}], (1, 0, 8), (1, 0, 8)),
        ([{"CPU": 8, "GPU": 1}, {"CPU": 32}], (4, 0.5, 2), (1, 0.25, 4)),
        ([{"CPU": 96, "GPU": 4}, {"CPU": 1, "GPU": 1}], (1, 0.5, 9), (1, 0.25, 17)),
    ],
)
def test_requests_follow_the_cluster(monkeypatch, nodes, shards, actors):
    from ray_jobs import resources

    listed = [{"Alive": True, "Resources": has} for has in nodes] + [
        {"Alive": False, "Resources": {"CPU": 1, "GPU": 8}}
    ]
    monkeypatch.setattr("ray.nodes", lambda: listed)
    asked = {name: (each.cpus, each.gpus, each.room()) for name, each in resources.requests().items()}
    assert asked == {"shards": shards, "actors": actors, "tasks": (1, 0, sum(has["CPU"] for has in nodes))}


@pytest.mark.slow
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_an_item_that_crashes_its_worker_is_repeated_and_then_given_up(on_ray, tmp_path, placement):
    run = partial(Runner(on_ray).map, "work", partial(crash, tmp_path), [[number] for number in range(40)], placement)
    if placement == "shards":
        with pytest.raises(InputError, match="died at every attempt"):
            run()
    else:
        assert run(if_lost=lambda error: "lost") == [0, 1, "lost", *range(3, 40)]


def test_the_manuals_example_runs_on_the_ray_that_is_connected(ray_driver, aquarium, mined, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/cluster.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(aquarium.folder)
    exec(page.split("```python\n")[1].split("```")[0], names := {})
    assert names["catalog"].patterns()["pattern_id"] == mined().patterns()["pattern_id"]
