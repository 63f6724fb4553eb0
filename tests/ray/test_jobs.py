"""Whole jobs on a head and two workers."""

import os

import pytest
from upath import UPath

import mining
from benchmarks.sameness import differences
from benchmarks.scale import TINY_BACKBONE
from mining.miners import REGISTRY


@pytest.fixture(scope="module")
def all_on_ray(ray_driver, aquarium, tmp_path_factory):
    """With a cache of its own, so that the workers embed every image."""
    from ray_jobs.connect import ray_engine

    folder = tmp_path_factory.mktemp("on-ray")
    with pytest.MonkeyPatch.context() as patch, ray_engine() as engine:
        patch.setenv("FIELDMARK_CACHE", str(folder / "cache"))
        return mining.mine(aquarium.folder, folder / "catalog", method="all", engine=engine)


@pytest.mark.parametrize("method", REGISTRY)
def test_every_method_gives_the_same_catalog_on_both_engines(all_on_ray, mined, method):
    assert len(mined(method).patterns()) > 0
    assert differences(all_on_ray, mined(method), method) == []


def test_match_finds_the_same_on_both_engines(on_ray, mined, aquarium):
    source = aquarium.folder / "eyespot"
    here, there = (mining.match(mined(), source, engine=engine).to_pylist() for engine in (None, on_ray))
    assert len(here) > 40
    assert there == [pytest.approx(row, abs=1e-4) for row in here]


@pytest.fixture
def driver_only():
    """A folder that only this process sees, like one on the driver's own disk."""
    folder = UPath("memory://driver-only")
    yield folder
    if folder.exists():
        folder.fs.rm(folder.path, recursive=True)


def test_a_source_that_the_nodes_cannot_read_is_refused(on_ray, tiles, tiny, mined, driver_only, tmp_path):
    driver_only.fs.put(str(tiles), driver_only.path, recursive=True)
    with pytest.raises(mining.InputError, match=r"The node .* cannot read 0000/0000\.jpg"):
        mining.mine(str(driver_only), tmp_path / "catalog", engine=on_ray, **tiny)
    assert not (tmp_path / "catalog").exists()
    with pytest.raises(mining.InputError, match=r"The node .* cannot read"):
        mining.match(mined(), str(driver_only), engine=on_ray)


def test_a_catalog_that_the_nodes_do_not_share_is_refused(on_ray, tiles, tiny, driver_only):
    with pytest.raises(mining.InputError, match="does not share the catalog"):
        mining.mine(tiles, str(driver_only), engine=on_ray, **tiny)


def test_a_submitted_job_needs_neither_the_drivers_cache_nor_its_hub(ray_cluster, tiles, tiny, tmp_path, capfd):
    """The workers have no hub cache and are offline, and each process has a feature cache of its own."""
    from huggingface_hub.constants import HF_HUB_CACHE

    expected = mining.mine(tiles, tmp_path / "local", **tiny)
    driver = ["env", f"HF_HUB_CACHE={HF_HUB_CACHE}", "FIELDMARK_CACHE=memory://cache"]
    command = [*driver, "fieldmark", "mine", str(tiles), "--out", os.path.relpath(tmp_path / "job"), *TINY_BACKBONE]
    assert ray_cluster.submit(command, {"HF_HUB_CACHE": str(tmp_path / "no-hub"), "HF_HUB_OFFLINE": "1"}) == 0
    assert differences(mining.Catalog.open(tmp_path / "job"), expected) == []
    log = capfd.readouterr().out.partition("check: 2 node(s)")[2]
    assert "do not share the cache" in log
    assert "scan: 160 images in" in log
    assert "Warning" not in log
    assert not (tmp_path / "job/.staging").exists()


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
