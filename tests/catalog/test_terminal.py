"""Commands in a real process: signals, pipes and full disks."""

import json
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mining
from mining import InputError
from mining.io.storage import absolute, write_whole

ENDLESS = "FROM range(1000000) a(one), range(1000000) b(other)"


def start(*words, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen([sys.executable, "-m", "ray_jobs", *map(str, words)], text=True, **streams)


def test_an_endless_result_streams_until_its_reader_has_enough(one_run):
    with start("query", one_run.location, ENDLESS, "--csv") as process:
        assert [process.stdout.readline() for _ in range(25_000)].count("one,other\n") == 1
        process.stdout.close()
        assert process.stderr.read() == ""


@pytest.mark.parametrize("rows_first", [False, True])
def test_ctrl_c_stops_a_query(rows_first, one_run):
    slow = f"SELECT sum(hash(one, other)) {ENDLESS}"
    statement = "FROM range(10000000000000) t(n) WHERE n < 2000000 OR hash(n) = 1" if rows_first else slow
    program = (
        # A shell makes its background commands ignore the signal.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "import sys, mining\ncatalog = mining.Catalog.open(sys.argv[1])\ncatalog.query('FROM runs')\n"
        "try: print(flush=True); list(catalog.stream(sys.argv[2]))\nexcept KeyboardInterrupt: sys.exit(130)"
    )
    with subprocess.Popen([sys.executable, "-c", program, one_run.location, statement], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            time.sleep(0.5)
            job.send_signal(signal.SIGINT)
            assert job.wait(10) == 130
        finally:
            job.kill()


@pytest.mark.parametrize("form", ["--json", "--csv", None])
def test_values_that_python_cannot_hold_are_printed(form, one_run, fieldmark):
    values = "'infinity'::DATE, '-infinity'::TIMESTAMP, ['infinity'::DATE], '12345-01-01'::DATE, '24:00:00'::TIME"
    more = "INTERVAL 1 DAY, uuid(), MAP {1: 'a'}, now(), '\\xFF'::BLOB, '2020-01-01 00:00:00.123456789'::TIMESTAMP_NS"
    named = ", ".join(f"{value} AS c{number}" for number, value in enumerate(f"{values}, {more}".split(", ")))
    printed = fieldmark("query", one_run.location, f"SELECT {named}", *filter(None, [form]))
    assert printed.count("infinity") == 3
    assert "12345-01-01" in printed
    assert form != "--json" or json.loads(printed)[0]["c0"] == "infinity"


def test_a_closed_or_full_standard_output_gives_no_traceback(one_run):
    command = [sys.executable, "-m", "ray_jobs", "patterns", str(one_run.location), "--csv"]
    closed = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *command], capture_output=True)
    assert (closed.returncode, closed.stderr) == (0, b"")
    if Path("/dev/full").exists():
        with Path("/dev/full").open("w") as full, start(*command[3:], stdout=full) as process:
            (line,) = process.stderr.readlines()
        assert "standard output" in line
        assert process.returncode == 1


def test_a_loop_of_links_is_refused(one_run, tmp_path):
    (loop := tmp_path / "loop.png").symlink_to(loop)
    for write in (
        lambda: mining.write_report(one_run, loop),
        lambda: mining.write_sheet(one_run, "cat-1", loop),
        lambda: mining.export(one_run, "csv", loop / "found.csv"),
        lambda: mining.merge([one_run], loop),
    ):
        with pytest.raises(InputError, match=r"Cannot write.*loop\.png"):
            write()


def test_a_write_that_finds_no_room_names_its_path(one_run, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(InputError, match=r"Cannot write .*boxes\.json"):
            mining.export(one_run, "coco", tmp_path / "boxes.json")
        with pytest.raises(OSError, match=r"table\.parquet"):
            write_whole(absolute(tmp_path / "table.parquet"), bytes(200))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {entry.name for entry in tmp_path.iterdir()} == {"catalog", "photos"}
