"""An output replaces only an unchanged earlier output, and never changes a source."""

import json
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import pytest
from PIL import Image

import mining
from mining import InputError
from mining.io.outputs import output_file, output_folder

NAMES = {"coco": "out.json", "csv": "out.csv", "sheet": "out.png", "crops": "out", "report": "out"}


def write(kind, catalog, out, **options):
    if kind == "sheet":
        return mining.write_sheet(catalog, "cat-1", out, **options)
    return mining.write_report(catalog, out) if kind == "report" else mining.export(catalog, kind, out)


@pytest.mark.parametrize("kind", NAMES)
def test_an_output_that_someone_has_edited_is_kept(kind, one_run, tmp_path, contents):
    for _ in range(2):
        write(kind, one_run, out := tmp_path / NAMES[kind])
    file = out if out.is_file() else next(out.rglob("*.jpg"))
    whole, times = file.read_bytes(), file.stat()
    file.write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    before = contents(tmp_path)
    with pytest.raises(InputError, match="has changed since"):
        write(kind, one_run, out)
    assert contents(tmp_path) == before


def test_hidden_files_and_empty_folders_in_an_output_stay(one_run, tmp_path):
    out = mining.export(one_run, "crops", tmp_path / "out")
    (out / "to sort").mkdir()
    (out / "cat/.notes").write_text("mine")
    mining.export(one_run, "crops", out, category="dog")
    assert {path.relative_to(out).as_posix() for path in out.rglob("*") if "dog" not in path.parts} == {
        *(".fieldmark", "to sort", "cat", "cat/.notes")
    }


def test_a_folder_with_only_a_list_of_names_is_replaced_unless_a_file_is_newer(one_run, tmp_path):
    (tmp_path / "out").mkdir()
    (page := tmp_path / "out/old.html").write_text("old")
    (tmp_path / "out/.fieldmark").write_text(json.dumps({"report": ["old.html"]}))
    os.utime(page, (2**32, 2**32))
    with pytest.raises(InputError, match="has changed since"):
        mining.write_report(one_run, tmp_path / "out")
    os.utime(page, (0, 0))
    mining.write_report(one_run, tmp_path / "out")
    assert not page.exists()


@pytest.mark.parametrize("place", ["photos/cat", "photos/new class", "photos", "link", "linked class"])
def test_a_picture_is_not_added_to_a_source(place, shelf, one_run, tmp_path, contents):
    (tmp_path / "link").symlink_to(shelf.source / "cat")
    (shelf.source / "dog").rename(tmp_path / "linked class")
    (shelf.source / "dog").symlink_to(tmp_path / "linked class")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="would change the source"):
        write("sheet", one_run, tmp_path / place / "sheet.png")
    assert contents(tmp_path) == before


def test_nor_to_one_that_has_moved_and_nor_is_a_table_of_labels(shelf, one_run, tmp_path):
    with pytest.raises(InputError, match="would change the source"):
        mining.export(one_run, "matrix", shelf.source / "scores.csv")
    (tmp_path / "moved").mkdir()
    moved = shelf.source.rename(tmp_path / "moved/photos")
    with pytest.raises(InputError, match="would change the source"):
        write("sheet", one_run, moved / "cat/sheet.png", images=moved.parent)
    assert write("sheet", one_run, moved.parent / "sheet.png", images=moved.parent).is_file()


@pytest.mark.parametrize("kind", ["coco", "crops"])
def test_an_earlier_output_that_was_mined_is_kept(kind, shelf, one_run, tmp_path):
    out = write(kind, one_run, tmp_path / NAMES[kind])
    catalog = shelf.add_run("second", 2, {}, source=str(out), root=str(out if out.is_dir() else tmp_path))
    with pytest.raises(InputError, match="would change the source"):
        write(kind, catalog, out)


def test_a_picture_may_lie_beside_a_table_that_lists_images(shelf):
    boxes = {("cat-1", "cat/0.jpg"): [(0, 0, 50, 50)]}
    catalog = shelf.add_run("run", 1, boxes, source=str(shelf.source / "labels.csv"), format="table")
    assert write("sheet", catalog, shelf.source / "sheet.png").is_file()


@pytest.mark.parametrize("moment", ["writing", "replacing"])
def test_a_killed_job_is_cleared_up_after_and_blocks_no_later_one(moment, one_run, tmp_path, contents):
    out = mining.export(one_run, "crops", tmp_path / "out")
    before = contents(out)

    def job():
        replace = os.replace
        os.replace = lambda file, to: (replace(file, to), Path(file).suffix == ".jpg" and die())
        with output_folder(out, "crops") as folder:
            for name in "ab":
                (folder / f"{name}.jpg").write_text("half")
            if moment == "writing":
                die()

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    process = multiprocessing.get_context("fork").Process(target=job)
    process.start()
    process.join()
    assert list(out.glob(".writing-*"))
    mining.export(one_run, "crops", out)
    assert contents(out) == before


def test_two_outputs_at_once_in_one_folder_both_land(tmp_path):
    with output_file(tmp_path / "a", "text") as first:
        first.write_text("a")
        with output_file(tmp_path / "b", "text") as second:
            second.write_text("b")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["a", "b"]


def test_pictures_carry_no_metadata(shelf, one_run, tmp_path):
    assert Image.open(shelf.source / "cat/0.jpg").info["comment"] == b"private"
    for kind in "sheet", "crops", "report":
        write(kind, one_run, tmp_path / "made" / kind / NAMES[kind])
    pictures = [*tmp_path.glob("made/**/*.jpg"), *tmp_path.glob("made/**/*.png")]
    assert len(pictures) == 5
    assert not [key for file in pictures for key in Image.open(file).info if not key.startswith("jfif")]


def test_the_demo_keeps_an_earlier_demos_images(tmp_path, monkeypatch):
    from mining import demo

    monkeypatch.setattr(demo, "draw_collection", lambda folder, *_, **__: shutil.copytree(tmp_path / "drawn", folder))
    (tmp_path / "drawn").mkdir()
    (tmp_path / "drawn/0.jpg").write_text("drawn")
    (demo.draw_demo(tmp_path / "demo") / "0.jpg").write_text("mine")
    assert (demo.draw_demo(tmp_path / "demo") / "0.jpg").read_text() == "mine"
