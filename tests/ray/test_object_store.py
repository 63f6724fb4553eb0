"""Source, cache and catalog on S3, against SeaweedFS on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from upath import UPath

import mining
from benchmarks.sameness import differences
from benchmarks.scale import TINY_BACKBONE
from cluster.one_machine import free_port
from mining.collection import read_collection, read_image_bytes
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.io.storage import absolute
from mining.pipeline import scanning
from tests.ray.seaweed import CREDENTIALS, server_command

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not shutil.which("weed"), reason="needs `weed` on the PATH: conda-forge's package seaweedfs"),
]


@pytest.fixture(scope="module")
def s3(tmp_path_factory, tiles):
    """A server with the tiles in s3://data/tiles, and the variables that lead this process to it."""
    folder, port = tmp_path_factory.mktemp("seaweed"), free_port()
    command, variables = (
        server_command(folder, "127.0.0.1", port),
        CREDENTIALS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"},
    )
    with (folder / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            for name, value in variables.items():
                patch.setenv(name, value)
            while not answers(port):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.2)
            bucket = UPath("s3://data")
            bucket.fs.mkdir("data")
            bucket.fs.put(str(tiles), "data/tiles", recursive=True)
            yield SimpleNamespace(variables=variables, fs=bucket.fs)
        finally:
            server.kill()
            server.wait()


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def expected(s3, own_cache, tiny, tmp_path_factory):
    return mining.mine("s3://data/tiles", tmp_path_factory.mktemp("local"), **tiny)


def test_a_job_resumes_and_embeds_nothing_twice(s3, tiny, expected, monkeypatch):
    monkeypatch.setenv("FIELDMARK_CACHE", "s3://data/cache")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("mining.pipeline.job.score", lambda *arguments: 1 / 0)
        mining.mine("s3://data/tiles", "s3://data/catalog", **tiny)
    monkeypatch.delattr(Embedder, "_extract")
    with monkeypatch.context() as patch:
        patch.delattr(scanning, "find_hits")
        mining.mine("s3://data/tiles", "s3://data/catalog", **tiny)
    catalog = mining.mine("s3://data/tiles", "s3://data/catalog", **tiny)
    assert len(catalog.patterns()) > 0
    assert differences(catalog, expected) == []
    s3.fs.invalidate_cache()
    # SeaweedFS keeps an emptied folder for a while, and lists it when asked for by name.
    assert [name for name in s3.fs.find("data/catalog") if "/.staging/" in name] == []

    FeatureCache(absolute("s3://data/cache"), 600_000, opened=time.time() + 5).make_room()
    s3.fs.invalidate_cache()
    assert 200_000 < sum(map(s3.fs.size, s3.fs.glob("data/cache/*/*"))) <= 600_000


@pytest.mark.slow
def test_a_submitted_job(s3, ray_cluster, expected):
    command = ["fieldmark", "mine", "s3://data/tiles", "--out", "s3://data/by-ray", *TINY_BACKBONE]
    assert not absolute("s3://data/by-ray").exists()
    assert ray_cluster.submit(command, s3.variables | {"FIELDMARK_CACHE": "s3://data/ray-cache"}) == 0
    assert differences(mining.Catalog.open("s3://data/by-ray"), expected) == []
    assert 10 <= len(s3.fs.glob("data/ray-cache/*/*.pack")) < 40


def test_a_public_bucket_needs_no_credentials(s3, tiles, monkeypatch, tmp_path):
    s3.fs.mkdir("public")
    s3.fs.put(str(tiles / "0000/0000.jpg"), "public/pets/cat/1.jpg")
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_collection("s3://public/pets").images["path"].to_pylist() == ["cat/1.jpg"]
    assert read_image_bytes("s3://public/pets", "cat/1.jpg") == (tiles / "0000/0000.jpg").read_bytes()


@pytest.mark.parametrize(
    ("words", "change", "message"),
    [
        ("s3://data/tiles --out s3://data/tiles", {}, "holds other files"),
        ("s3://data/absent --out s3://data/new", {}, "does not exist"),
        ("s3://data/tiles --out s3://data/new", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "s3://data/"),
        ("s3://data/tiles --out s3://data/new", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "credentials"),
        ("s3://data/tiles --out new", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "credentials"),
    ],
)
def test_a_mistake_is_named(s3, tmp_path, words, change, message):
    command = [sys.executable, "-m", "ray_jobs", "mine", *words.split()]
    environment = os.environ | change | {"HOME": str(tmp_path)}
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert message in done.stderr
