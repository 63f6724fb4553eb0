"""What killed jobs leave is cleared by later ones. Live jobs' files and the user's are not."""

import multiprocessing
import os
import signal
import socket

import pytest

from mining.catalog.publish import resume_folder, staging_folder
from mining.io.storage import absolute, write_whole


def age(folder):
    for file in folder.rglob("*"):
        os.utime(file, (0, 0))


def killed_in(context):
    def job():
        with context() as folder:
            (folder / "half").write_bytes(b"half")
            os.kill(os.getpid(), signal.SIGKILL)

    process = multiprocessing.get_context("fork").Process(target=job)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def test_a_killed_jobs_folder_goes_at_once_and_a_live_jobs_never(tmp_path):
    catalog = absolute(tmp_path)
    with staging_folder(catalog) as live:
        killed_in(lambda: staging_folder(catalog))
        assert len(list(tmp_path.glob(".staging/*/half"))) == 1
        age(live)
        with staging_folder(catalog) as later:
            assert {folder.name for folder in tmp_path.glob(".staging/*")} == {live.name, later.name}
    assert not list(tmp_path.iterdir())


def test_another_machines_job_and_checkpoints_are_kept_for_a_week(tmp_path, monkeypatch):
    catalog = absolute(tmp_path)
    killed_in(lambda: staging_folder(catalog))
    write_whole(resume_folder(catalog, "job") / "checkpoint", b"fitted")
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    with staging_folder(catalog):
        pass
    assert len(list(tmp_path.glob(".staging/*"))) == 2
    age(tmp_path)
    with staging_folder(catalog):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["mine", "resume-2024", "0123456789abcdef" * 2])
def test_the_users_files_in_staging_stay(name, tmp_path, contents):
    for file in "thesis.txt", "started":
        write_whole(absolute(tmp_path / ".staging" / name / file), b"Chapter 1")
    age(tmp_path)
    before = contents(tmp_path)
    with staging_folder(absolute(tmp_path)):
        pass
    assert contents(tmp_path) == before
