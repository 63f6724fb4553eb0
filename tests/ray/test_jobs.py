"""Whole jobs on a head and two workers."""

import os
import shutil
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
from upath import UPath

import mining
from benchmarks.sameness import differences, unequal_columns
from benchmarks.scale import TINY_BACKBONE, draw
from mining.detection.preflight import check_nodes
from mining.execution.engine import Runner
from mining.execution.progress import Progress
from mining.features.weights import weights_file
from mining.miners import REGISTRY
from mining.settings import BackboneSettings

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("own_cache")]


@pytest.fixture(scope="module")
def in_process(tiles, tiny, tmp_path_factory):
    return mining.mine(tiles, tmp_path_factory.mktemp("in-process"), method="all", **tiny)


@pytest.fixture(scope="module")
def submitted(ray_cluster, tiles, tmp_path_factory):
    """By `ray job submit`. The workers have no hub cache and are offline, and do not see the driver's feature cache."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = tmp_path_factory.mktemp("submitted")
    driver = ["env", f"HF_HUB_CACHE={HF_HUB_CACHE}", "FIELDMARK_CACHE=memory://cache"]
    command = ["fieldmark", "mine", str(tiles), "--out", os.path.relpath(folder / "catalog"), "--method=all"]
    offline = {"HF_HUB_CACHE": str(folder / "no-hub"), "HF_HUB_OFFLINE": "1"}
    with (folder / "log").open("w") as log:
        status = ray_cluster.submit([*driver, *command, *TINY_BACKBONE], offline, log)
    assert status == 0, (folder / "log").read_text()
    return folder


@pytest.mark.parametrize("method", REGISTRY)
def test_every_method_gives_the_same_catalog_on_both_engines(submitted, in_process, method):
    assert len(in_process.patterns(method=method, unconfirmed=True)) > 0
    assert differences(mining.Catalog.open(submitted / "catalog"), in_process, method) == []


def test_a_submitted_job_logs_its_stages_and_tidies_up(submitted):
    log = (submitted / "log").read_text().partition("check: 2 node(s)")[2]
    assert "do not share the cache" in log
    assert "scan: 160 images in" in log
    assert "Warning" not in log
    assert not (submitted / "catalog/.staging").exists()


def test_the_manuals_example_runs_on_the_ray_that_is_connected(
    ray_driver, tiles, tiny, in_process, tmp_path, monkeypatch
):
    page = (Path(__file__).parents[2] / "docs/cluster.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mining, "mine", partial(mining.mine, **tiny))
    (tmp_path / "photos").symlink_to(tiles)
    exec(page.split("```python\n")[1].split("```")[0], names := {})
    assert differences(names["catalog"], in_process, "vigmm-parm") == []


def test_match_finds_the_same_on_both_engines_without_a_shared_cache(on_ray, in_process, tiles, tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path))
    here = mining.match(in_process, tiles / "0000", method="vigmm-parm")
    monkeypatch.setenv("FIELDMARK_CACHE", "memory://each-its-own")
    there = mining.match(
        in_process, tiles / "0000", method="vigmm-parm", engine=on_ray, progress=(told := Mock(wraps=Progress()))
    )
    assert len(here) > 40
    assert unequal_columns(here, there) == []
    assert any("do not share the cache" in call.args[0] for call in told.note.call_args_list)


def test_update_gives_the_same_on_both_engines(on_ray, in_process, tiles, tmp_path):
    photos = shutil.copytree(tiles, tmp_path / "moved")
    draw(tmp_path / "more", categories=1, images=44)
    shutil.copytree(tmp_path / "more", photos, dirs_exist_ok=True)
    (photos / "0001/0000.jpg").unlink()
    copies = [mining.merge([in_process], tmp_path / name) for name in ("here", "there")]
    changes = mining.update(copies[0], images=photos)
    assert mining.update(copies[1], images=photos, engine=on_ray) == changes
    assert (len(changes[0].added), changes[0].removed) == (4, ["0001/0000.jpg"])
    for table in "patterns ORDER BY pattern_id", "instances ORDER BY pattern_id, image_id, instance":
        assert unequal_columns(*(mining.Catalog.current(each).query(f"FROM {table}") for each in copies)) == []


def test_a_node_that_comes_later_must_see_the_cache_too(on_ray, tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDMARK_CACHE", str(cache := tmp_path / "cache"))
    runner = check_nodes([], Runner(on_ray))
    cache.rename(tmp_path / "as-if-on-another-disk")
    with pytest.raises(mining.InputError, match=r"The node .* does not see the cache"):
        runner.map("work", abs, [1], "tasks")


@pytest.fixture
def driver_only():
    """A folder that only this process sees, like one on the driver's own disk."""
    folder = UPath("memory://driver-only")
    yield folder
    if folder.exists():
        folder.fs.rm(folder.path, recursive=True)


def test_evaluate_agrees_on_both_engines_with_weights_that_only_the_driver_has(
    on_ray, tiles, tiny, driver_only, tmp_path, monkeypatch
):
    weights = driver_only / "weights.safetensors"
    weights.write_bytes(weights_file(BackboneSettings(name=tiny["backbone"])).read_bytes())
    catalog = mining.mine(tiles, tmp_path / "catalog", category=["0000", "0001"], weights=str(weights), **tiny)
    sections = "quality", "frequency_rate"
    here = dict(figures(mining.evaluate(catalog, section=sections)[0]))
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / "cold"))
    assert len(here) > 10
    assert dict(figures(mining.evaluate(catalog, section=sections, engine=on_ray)[0])) == pytest.approx(here, abs=1e-4)


def figures(nested, *path):
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from figures(value, *path, name)
        elif "seconds" not in name:
            yield (*path, name), value


def test_a_source_that_the_nodes_cannot_read_is_refused(on_ray, tiles, tiny, in_process, driver_only, tmp_path):
    driver_only.fs.put(str(tiles), driver_only.path, recursive=True)
    with pytest.raises(mining.InputError, match=r"The node .* cannot read 0000/0000\.jpg"):
        mining.mine(str(driver_only), tmp_path / "catalog", engine=on_ray, **tiny)
    assert not (tmp_path / "catalog").exists()
    with pytest.raises(mining.InputError, match=r"The node .* cannot read"):
        mining.match(in_process, str(driver_only), engine=on_ray)


def test_a_catalog_that_the_nodes_do_not_share_is_refused(on_ray, tiles, tiny, driver_only):
    with pytest.raises(mining.InputError, match="does not share the catalog"):
        mining.mine(tiles, str(driver_only), engine=on_ray, **tiny)


def test_the_jobs_server_needs_the_token(ray_cluster):
    import requests

    assert requests.get(f"{ray_cluster.jobs_address}/api/jobs/", timeout=60).status_code == 401


def test_the_cluster_listens_on_loopback_only(ray_cluster):
    import psutil

    sockets = [socket for process in psutil.Process().children(recursive=True) for socket in listening(process)]
    assert len(sockets) > 5
    assert {socket.laddr.ip.removeprefix("::ffff:") for socket in sockets} <= {"127.0.0.1", "::1"}


def listening(process):
    import psutil

    try:
        return [socket for socket in process.net_connections() if socket.status == psutil.CONN_LISTEN]
    except psutil.NoSuchProcess:
        return []
