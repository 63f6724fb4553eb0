"""A head and workers with no disk in common and an S3 server between them, running Fieldmark from its wheel."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

import mining
from benchmarks.sameness import differences
from benchmarks.scale import TINY_BACKBONE
from mining.features.weights import weights_file
from mining.settings import BackboneSettings
from ray_jobs.private_ray import SWITCHES
from tests.ray.machines import NAMES, address_of, private_network
from tests.ray.seaweed import CREDENTIALS, server_command

ROOT = Path(__file__).parents[2]
STORE, HEAD = address_of("store"), address_of("head")
S3_PORT, SLOW_PORT = 8333, 8334
MINE = ["fieldmark", "mine", "s3://data/tiles", "--method=all", "--weights=s3://data/model.safetensors", *TINY_BACKBONE]
VARIABLES = CREDENTIALS | SWITCHES | {
    "AWS_ENDPOINT_URL": f"http://{STORE}:{S3_PORT}",
    "HOME": "/tmp/home",
    "HF_HUB_OFFLINE": "1",
    "PATH": os.pathsep.join(["/tmp/site/bin", str(Path(sys.executable).parent), os.environ["PATH"]]),
    "PYTHONPATH": "/tmp/site",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_enable_metrics_collection": "0",
}  # fmt: skip


def missing_tool():
    if sys.platform != "linux" or os.geteuid() or Path(sys.prefix).is_relative_to("/tmp"):
        return "needs root on Linux, and a Python outside /tmp"
    if not all(map(shutil.which, ["weed", "ip", "unshare", "nsenter"])) or not find_spec("hatchling"):
        return "needs SeaweedFS's `weed`, iproute2, util-linux and hatchling"
    return None


pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(missing_tool()), reason=str(missing_tool()))]


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Cluster:
    def __init__(self, network, tiles, weights):
        self.network, self.folder, self.workers = network, network.folder, []
        self._unused_names = iter(NAMES[2:])
        (self.folder / "objects").mkdir()
        self._weed = server_command(self.folder / "objects", STORE, S3_PORT)
        self.start_store()
        proxy = Path(__file__).with_name("slow_proxy.py")
        network.store.start(sys.executable, proxy, STORE, SLOW_PORT, S3_PORT, 0.03, log=self.folder / "proxy.log")
        self._install_wheel()
        self.head = network.add("head")
        self._on_s3("mkdir('data')")
        self._on_s3(f"put({str(tiles)!r}, 'data/tiles', recursive=True)")
        self._on_s3(f"put({str(weights)!r}, 'data/model.safetensors')")
        # This also has numba compile its functions, which the workers then find on their disks.
        network.run(self.head, *MINE, "--out=/tmp/local-catalog")
        self._start_ray(self.head, "--head", "--num-cpus=0", "--dashboard-host=127.0.0.1")

    def start_store(self):
        log = self.folder / f"weed-{time.monotonic_ns()}.log"
        script = 'cd "$0" && echo $$ >pid && exec "$@"'
        self._server = self.network.store.start("sh", "-c", script, self.folder / "objects", *self._weed, log=log)
        wait_until(lambda: "Start Seaweed S3 API Server" in log.read_text())

    def kill_store(self):
        self.network.run(self.network.store, "sh", "-c", f"kill -9 {(self.folder / 'objects/pid').read_text()}")
        self._server.wait()

    def add_worker(self):
        name = next(self._unused_names)
        for part in "site", "home":
            shutil.copytree(self.head.disk / part, self.folder / name / part, ignore=shutil.ignore_patterns(".cache"))
        self.workers.append(worker := self.network.add(name))
        self._start_ray(worker, f"--address={HEAD}:6379", "--num-cpus=1")
        return worker

    def submit(self, port=S3_PORT):
        return Job(self, port)

    def download(self, name):
        self._on_s3(f"get('data/{name}', {str(self.folder / name)!r}, recursive=True)")
        return mining.Catalog.open(self.folder / name)

    def _on_s3(self, call):
        self.network.run(self.network.store, sys.executable, "-c", f"import s3fs; s3 = s3fs.S3FileSystem(); s3.{call}")

    def _install_wheel(self):
        disk, python = self.folder / "head", [sys.executable, "-m"]
        subprocess.run([*python, "hatchling", "build", "--target=wheel", f"--directory={disk}"], cwd=ROOT, check=True)
        install = ["pip", "install", "--quiet", "--no-index", "--no-deps", "--disable-pip-version-check"]
        subprocess.run([*python, *install, f"--target={disk / 'site'}", *disk.glob("*.whl")], check=True)
        (disk / "home").mkdir()
        (disk / "home/ray_bootstrap_config.yaml").write_text("{}")  # Ray then asks no cloud where it runs

    def _start_ray(self, machine, *options):
        log, common = (
            self.folder / f"{machine.name}.log",
            [f"--node-ip-address={machine.address}", "--object-store-memory=200000000"],
        )
        ray = machine.start("ray", "start", "--block", *common, *options, log=log)
        wait_until(lambda: "Ray runtime started" in log.read_text() or ray.poll() is not None)
        assert ray.poll() is None, log.read_text()


class Job:
    """With a catalog and a cache of its own, both on S3."""

    def __init__(self, cluster, port):
        self.cluster, self.name = cluster, f"job-{secrets.token_hex(4)}"
        self.log = cluster.folder / f"{self.name}.log"
        variables = {"FIELDMARK_CACHE": f"s3://data/{self.name}-cache", "AWS_ENDPOINT_URL": f"http://{STORE}:{port}"}
        submit = [
            "ray",
            "job",
            "submit",
            "--address=http://127.0.0.1:8265",
            "--runtime-env-json",
            json.dumps({"env_vars": variables}),
        ]
        self.process = cluster.head.start(
            "env", "PYTHONUNBUFFERED=1", *submit, "--", *MINE, f"--out=s3://data/{self.name}", log=self.log
        )

    def logs(self, text):
        wait_until(lambda: text in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def gives_the_local_catalog(self):
        assert self.process.wait(timeout=1500) == 0, self.log.read_text()
        assert "Traceback" not in self.log.read_text()
        expected = mining.Catalog.open(self.cluster.head.disk / "local-catalog")
        assert len(expected.query("SELECT DISTINCT method FROM patterns")) >= 3
        assert differences(self.cluster.download(self.name), expected) == []


@pytest.fixture(scope="module")
def machines(tiles, tiny, tmp_path_factory):
    with private_network(tmp_path_factory.mktemp("machines"), VARIABLES) as network:
        yield Cluster(network, tiles, weights_file(BackboneSettings(name=tiny["backbone"])).resolve())


@pytest.fixture
def cluster(machines):
    while len(machines.workers) < 2:
        machines.add_worker()
    return machines


def has_worked(worker):
    """A node gets the weights with its first work that needs them."""
    return any(worker.disk.glob("ray/session_2*/weights/*"))


def test_the_machines_share_nothing_and_reach_nothing_else(cluster):
    run, (first, second) = cluster.network.run, cluster.workers
    assert run(first, "ip", "route").split()[::9] == ["10.77.0.0/24"]
    assert run(first, "python", "-c", "import mining; print(mining.__file__)").startswith("/tmp/site/")
    run(first, "touch", "/tmp/mine", "/dev/shm/mine")
    run(
        second, "sh", "-ec", f"test ! -e /tmp/mine; test ! -e /dev/shm/mine; test ! -w {sys.prefix}; test ! -w /var/tmp"
    )


def test_an_undisturbed_job(cluster):
    cluster.submit().gives_the_local_catalog()
    assert all(map(has_worked, cluster.workers))


def test_each_request_takes_30_ms(cluster):
    cluster.submit(SLOW_PORT).gives_the_local_catalog()


def test_the_store_restarts_while_embedding_and_while_scanning(cluster):
    job = cluster.submit()
    for line_before, own_line in ("check:", "embed: 160"), ("combine grima: 4", "scan: 160"):
        job.logs(line_before)
        cluster.kill_store()
        time.sleep(10)
        assert own_line not in job.log.read_text()
        cluster.start_store()
    job.gives_the_local_catalog()


def test_a_worker_is_cut_off_for_a_minute(cluster):
    job = cluster.submit()
    job.logs("check:")
    cluster.network.connect(lost := cluster.workers.pop(), False)
    assert "scan: 160" not in job.log.read_text()
    time.sleep(60)
    cluster.network.connect(lost, True)
    job.gives_the_local_catalog()


def test_a_worker_joins_late(machines):
    if not machines.workers:
        machines.add_worker()
    job = machines.submit()
    job.logs("check:")
    late = machines.add_worker()
    job.gives_the_local_catalog()
    assert has_worked(late)
