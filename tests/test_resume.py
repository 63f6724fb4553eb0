"""A job that is interrupted, or in which a category fails, in process."""

import os
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

import mining
from benchmarks.sameness import differences
from mining.collection import read_collection
from mining.errors import Outage
from mining.execution.engine import LocalEngine
from mining.features.embedder import Embedder
from mining.miners.vigmm_parm import VigmmParm
from mining.pipeline import scanning
from ray_jobs.cli import main

pytestmark = pytest.mark.long


@pytest.fixture
def job(tiles, tiny, tmp_path, monkeypatch):
    """`job.mine()` records what it fits, scans and embeds; `job.fault` is called before each fit and shard."""
    job = SimpleNamespace(source=shutil.copytree(tiles, tmp_path / "images"), out=tmp_path / "catalog", fault=None)
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / "cache"))

    def record(owner, name, kind, describe):
        original = getattr(owner, name)

        def recorded(*arguments):
            if job.fault:
                job.fault(kind, describe(*arguments))
            result = original(*arguments)
            job.done[kind].append(describe(*arguments))
            return result

        monkeypatch.setattr(owner, name, recorded)

    record(VigmmParm, "fit", "fit", lambda miner, task: task.target)
    record(scanning, "find_hits", "scan", lambda models, embedder, rows: rows[0].row)
    record(Embedder, "_extract", "embed", lambda embedder, pixels: pixels.shape[:2])

    def mine(out=job.out, fault=None, **options):
        job.fault, job.done = fault, {"fit": [], "scan": [], "embed": []}
        return mining.mine(job.source, out, engine=LocalEngine(1), **tiny | options)

    def interrupt(kind, first, **options):
        def fault(now, what):
            if now == kind and what >= first:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            mine(fault=fault, **options)

    job.mine, job.interrupt = mine, interrupt
    return job


def fail_on(*categories):
    def fault(kind, what):
        if kind == "fit" and what in categories:
            raise FloatingPointError("overflow")

    return fault


@pytest.mark.parametrize(
    ("stop", "fits", "shards"),
    [(("fit", "0002"), ["0002", "0003"], range(0, 160, 16)), (("scan", 96), [], range(96, 160, 16))],
)
def test_only_what_was_unfinished_is_redone(job, tmp_path, stop, fits, shards):
    job.interrupt(*stop)
    resumed = job.mine()
    assert (job.done["fit"], job.done["scan"]) == (fits, list(shards))
    assert len(resumed.patterns()) > 0
    assert differences(resumed, job.mine(tmp_path / "whole")) == []
    assert sorted(entry.name for entry in job.out.iterdir()) == ["fieldmark.json", "runs"]


@pytest.mark.parametrize(
    ("split", "change"), [("fit", "replaced"), ("held_out", "replaced"), ("fit", "broken"), ("held_out", "mended")]
)
def test_a_changed_image_is_not_served_old_results(job, tmp_path, split, change):
    first = min(row["path"] for row in read_collection(job.source).images.to_pylist() if row["split"] == split)
    image, other = job.source / first, (job.source / "0003/0000.jpg").read_bytes()
    if change == "mended":
        image.write_bytes(b"no image")
    job.interrupt("scan", 96)
    before = image.stat()
    image.write_bytes(b"no image" if change == "broken" else other)
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert differences(job.mine(), job.mine(tmp_path / "whole")) == []


@pytest.mark.parametrize("change", [{"seed": 1}, {"image_size": 40}, {"config": {"sample": {"panel": 20}}}])
def test_changed_settings_are_not_served_old_results(job, tmp_path, change):
    job.interrupt("scan", 96)
    assert differences(job.mine(**change), job.mine(tmp_path / "whole", **change)) == []


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: data[:-200] + b"\xff" * 100 + data[-100:]])
def test_damaged_checkpoints_are_made_again(job, tmp_path, damage):
    job.interrupt("scan", 96)
    for file in job.out.rglob("*.features"):
        file.write_bytes(damage(file.read_bytes()))
    resumed = job.mine()
    assert len(job.done["fit"]) == 4
    assert differences(resumed, job.mine(tmp_path / "whole")) == []


def test_added_images_are_all_that_is_embedded(job, tmp_path):
    added = [image.rename(tmp_path / image.name) for image in sorted(job.source.glob("0001/*"))[:7]]
    job.mine(method="upm")
    for image in added:
        image.rename(job.source / "0001" / image.name)
    job.mine(method="upm")
    assert sum(count for count, side in job.done["embed"]) == 7


def test_the_reference_is_read_once_for_all_categories(job, monkeypatch):
    reads, original = Counter(), Embedder.features

    def counted(embedder, files, views=None):
        reads.update(file.path for file in files if views is None)
        return original(embedder, files, views)

    monkeypatch.setattr(Embedder, "features", counted)
    job.mine()
    assert len(job.done["fit"]) == 4
    assert set(reads.values()) == {3}  # for `prepare`, in the reference, and in its own category


def test_a_failed_category_is_named_and_mended_alone(job, tmp_path):
    with pytest.raises(mining.CategoriesFailed, match="'0001': FloatingPointError: overflow") as failed:
        job.mine(fault=fail_on("0001"))
    partial = mining.Catalog.open(job.out).patterns()
    assert set(partial["category"].to_pylist()) == {"0000", "0002", "0003"}
    assert list(failed.value.failures) == [("vigmm-parm", "0001")]
    mended = job.mine()
    assert job.done["fit"] == ["0001"]
    assert mended.patterns() == job.mine(tmp_path / "whole").patterns()


@pytest.mark.parametrize(("failing", "published"), [(["0002"], True), (["0000", "0001", "0002", "0003"], False)])
def test_the_exit_status_tells_a_partial_catalog_from_none(job, monkeypatch, capsys, failing, published):
    job.fault, job.done = fail_on(*failing), {"fit": [], "scan": [], "embed": []}
    words = f"mine {job.source} --out {job.out} --backbone resnet18.a1_in1k --layer layer1 --image-size 32"
    monkeypatch.setattr(sys, "argv", ["fieldmark", *words.split()])
    with pytest.raises(SystemExit) as stopped:
        main()
    message = capsys.readouterr().err if published else stopped.value.code
    assert (stopped.value.code == 3) == published == (job.out / "fieldmark.json").exists()
    assert "'0002': FloatingPointError" in message
    assert "Traceback" not in message


def test_jobs_at_once_all_land_even_if_alike(tiles, tiny, tmp_path):
    def mine(method):
        return mining.mine(tiles, tmp_path / "shared", method=method, engine=LocalEngine(1), **tiny)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(mine, ["vigmm-parm", "upm", "vigmm-parm"]))
    alone = mining.mine(tiles, tmp_path / "alone", method=["vigmm-parm", "upm"], **tiny)
    assert differences(mining.Catalog.open(tmp_path / "shared"), alone) == []


@pytest.mark.parametrize("moment", ["embed", "fit", "scan"])
def test_an_unplugged_drive_stops_the_job_with_the_catalog_as_it_was(job, tmp_path, contents, moment):
    def unplug(kind, what):
        if kind == moment and job.source.exists():
            job.source.rename(tmp_path / "unplugged")

    earlier = job.mine(image_size=40)
    before = contents(job.out / "runs")
    with pytest.raises(Outage):
        job.mine(fault=unplug)
    assert contents(job.out / "runs") == before
    assert mining.Catalog.open(job.out).patterns() == earlier.patterns()
    (tmp_path / "unplugged").rename(job.source)
    assert differences(job.mine(), job.mine(tmp_path / "whole")) == []


def test_the_same_command_with_another_result_is_a_new_run(job, monkeypatch):
    """As after an upgrade that changes a miner."""
    [first] = job.mine().runs
    assert [run.run_id for run in job.mine().runs] == [first.run_id]
    fit = VigmmParm.fit
    monkeypatch.setattr(VigmmParm, "fit", lambda miner, task: fit(miner, replace(task, seed=task.seed + 1)))
    [second] = job.mine().runs
    assert second.run_id != first.run_id
    assert set(mining.Catalog.open(job.out).patterns()["run_id"].to_pylist()) == {second.run_id}
