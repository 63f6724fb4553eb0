"""`--method all` on a head and two workers gives the in-process catalog, whatever befalls it on the way."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import mining
from benchmarks.sameness import differences
from benchmarks.scale import TINY_BACKBONE, draw

pytestmark = pytest.mark.slow

# For each stage: files that show that it is under way, how many, and the line that ends it.
STAGES = {
    "embed": ("cache/*/*.features", 60, " images in "),
    "fit": ("catalog/.staging/resume-*/*/*.features", 3, "fit vigmm-parm: 8 categories"),
    "folds": ("catalog/.staging/resume-*/*/*.features", 24, "fit grima: 40 units"),
    "scan": ("catalog/.staging/*/hits/upm-*", 6, "scan: 640 images"),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    draw(folder := tmp_path_factory.mktemp("drills") / "images", categories=8, images=80)
    return folder


@pytest.fixture(scope="module")
def expected(source, own_cache, tiny, tmp_path_factory):
    catalog = mining.mine(source, tmp_path_factory.mktemp("expected"), method="all", **tiny)
    assert len(catalog.query("SELECT DISTINCT method FROM patterns")) >= 3
    return catalog


class Job:
    def __init__(self, cluster, source, folder, *words, **variables):
        self.folder, self.log = folder, folder.parent / f"{folder.name}-{time.monotonic_ns()}.log"
        command = [sys.executable, "-m", "ray_jobs", "mine", source, "--out", folder / "catalog", *TINY_BACKBONE]
        command += ["--address", cluster.address, *(words or ["--method", "all"])]
        environment = os.environ | {"FIELDMARK_CACHE": str(folder / "cache")} | variables
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log, preexec_fn=hear_ctrl_c)

    def reach(self, stage):
        pattern, count, end = STAGES[stage]
        while True:
            with suppress(FileNotFoundError):
                if len(list(self.folder.glob(pattern))) >= count:
                    break
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.05)
        assert end not in self.log.read_text()

    def logs(self, text):
        while text not in self.log.read_text():
            assert self.process.poll() is None or text in self.log.read_text(), self.log.read_text()
            time.sleep(0.1)

    def ends(self, status):
        assert self.process.wait(timeout=1500) == status, self.log.read_text()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()
        return self.log.read_text()

    def gives(self, expected):
        log = self.ends(0)
        assert differences(mining.Catalog.open(self.folder / "catalog"), expected) == []
        return log


def hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell makes its background commands ignore it


@pytest.fixture
def start(ray_cluster, source, tmp_path):
    """Starts a job. Afterwards the cluster has two plain workers again."""
    jobs = []

    def start(*words, **variables):
        jobs.append(Job(ray_cluster, source, tmp_path, *words, **variables))
        return jobs[-1]

    yield start
    for job in jobs:
        job.process.kill()
    while len(ray_cluster.nodes.worker_nodes) < 2:
        ray_cluster.add_worker()


def kill(cluster, node=None):
    cluster.nodes.remove_node(node or next(iter(cluster.nodes.worker_nodes)), allow_graceful=False)


def test_a_node_is_killed_in_each_stage(ray_cluster, expected, start):
    """Always the node that has been at work. Another joins only once the stage has ended without it."""
    job, working = start(), next(iter(ray_cluster.nodes.worker_nodes))
    for stage, (*_, end) in STAGES.items():
        job.reach(stage)
        kill(ray_cluster, working)
        job.logs(end)
        [working] = ray_cluster.nodes.worker_nodes
        job.process.send_signal(signal.SIGSTOP)  # or the next stage may be over before the node has joined
        ray_cluster.add_worker()
        job.process.send_signal(signal.SIGCONT)
    job.gives(expected)


def test_the_driver_is_killed_and_then_interrupted(expected, start, tmp_path):
    job = start()
    job.reach("fit")
    job.process.kill()
    job = start()
    job.reach("scan")
    job.process.send_signal(signal.SIGINT)
    assert "Resuming" in job.ends(130)
    assert not (tmp_path / "catalog/fieldmark.json").exists()
    start().gives(expected)


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_the_disk_fills_up(expected, start, small_disk):
    job = start()
    job.reach("folds")
    with suppress(OSError), (small_disk / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(2**20))
    assert "No space left on device" in job.ends(1)
    assert not (small_disk / "catalog/fieldmark.json").exists()
    (small_disk / "ballast").unlink()
    start().gives(expected)


def test_two_jobs_write_one_catalog_at_once(expected, start):
    first, second = start("--method", "vigmm-parm", "--method", "upm"), start("--method=patternnet", "--method=grima")
    first.ends(0)
    second.gives(expected)


def test_a_job_without_workers_says_so_or_waits_for_one(ray_cluster, expected, start):
    job = start(FIELDMARK_WAIT_SECONDS="5")
    job.reach("embed")
    while ray_cluster.nodes.worker_nodes:
        kill(ray_cluster)
    assert "No node of the Ray cluster has 1 CPU" in job.ends(1)
    job = start(FIELDMARK_WAIT_SECONDS="600")
    job.logs("Waiting up to 600 s")
    ray_cluster.add_worker()
    job.gives(expected)
