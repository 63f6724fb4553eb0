import json
import os
import subprocess
import sys
import unicodedata

import pytest
from upath import UPath

from mining.collection import SourceOptions, inspect_collection, read_collection, read_image_bytes
from mining.errors import InputError


@pytest.mark.parametrize(
    "expected",
    [
        {"cat/1.jpg": ["cat"], "cat/2019/1.JPEG": ["cat"], "dog/1.png": ["dog"], "loose.jpg": []},
        {"1.jpg": [], "train_2.jpg": []},
        {"train/1.jpg": ["train"], "bus/train_1.jpg": ["bus"]},
        {"train/steam/1.jpg": ["train"], "bus/red/1.jpg": ["bus"]},
        {"train/1.jpg": []},
        {"Training_Input/1.jpg": []},
        {"cat/1.jpg": ["cat"], "dog/1.jpg": ["dog"], "unlabeled/1.jpg": []},
        {"pets/images/cat/1.jpg": ["cat"], "pets/images/dog/1.jpg": ["dog"]},
        {"a [1] (b)/x y.jpg": ["a [1] (b)"], "새/참새.jpg": ["새"], "007/*?{}.jpg": ["007"]},
        {unicodedata.normalize("NFD", "café/1.jpg"): ["café"], "tea/no-ending": ["tea"]},
    ],
)
def test_categories_come_from_folders(tree, column, expected):
    collection = read_collection(tree(*expected))
    assert column(collection) == expected
    assert inspect_collection(collection).images == len(expected)


@pytest.mark.parametrize(
    "layout", ["{split}/{category}", "set/{split}/{category}", "{category}/{split}", "{split}/{split}/{category}"]
)
def test_split_folders(tree, column, layout):
    expected = {
        f"{layout.format(split=split, category=category)}/1.jpg": ([category], side)
        for split, side in (("Training", "fit"), ("VAL", "held_out"), ("test", "held_out"))
        for category in ("train", "bus")
    }
    collection = read_collection(tree(*expected))
    assert {path: (column(collection)[path], side) for path, side in column(collection, "split").items()} == expected


def test_a_test_folder_without_labels_is_not_the_held_out_set(tree, column):
    collection = read_collection(tree("test/1.jpg", *(f"train/cat/{number}.jpg" for number in range(20))))
    assert {side for path, side in column(collection, "split").items() if "cat" in path} == {"fit", "held_out"}
    assert column(collection, "annotated")["test/1.jpg"] is False


def test_split_survives_moving_and_adding_but_ids_belong_to_one_source(tree, column):
    root = tree(*(f"cat/{number}.jpg" for number in range(1000)))
    before = read_collection(root)
    tree("dog/1.jpg")
    assert column(before, "image_id").items() <= column(read_collection(root), "image_id").items()
    after = read_collection(root.rename(root.with_name("moved")))
    assert column(before, "split").items() <= column(after, "split").items()
    assert 350 < before.images["split"].to_pylist().count("held_out") < 450
    assert len({*before.images["image_id"].to_pylist(), *after.images["image_id"].to_pylist()}) == 2001


@pytest.mark.parametrize("remote", [False, True])
def test_clutter_and_own_output_are_ignored(tree, column, remote):
    clutter = ["cat/._1.jpg", "__MACOSX/cat/1.jpg", "cat/.ipynb_checkpoints/1.jpg", "cat/Thumbs.db", "report/a/1.jpg"]
    others = {"report/.fieldmark": "", "LICENSE": "text", "cat/1.txt": "A cat.", "cat/1.xml": "<x/>", "a.csv": "x,y"}
    root = tree("cat/1.jpg", *clutter, files=others)
    source = UPath(f"memory://{root.parent.name}") if remote else root
    for file in filter(os.path.isfile, root.rglob("*")):
        (source / str(file.relative_to(root))).write_bytes(file.read_bytes())
    collection = read_collection(str(source))
    assert column(collection) == {"cat/1.jpg": ["cat"]}
    assert read_image_bytes(collection.root, "cat/1.jpg") == (root / "cat/1.jpg").read_bytes()


def test_links_are_labelled_by_their_own_path_and_loops_end(tree, column):
    root = tree("cat/1.jpg", "dog/2.jpg", "../store/3.jpg")
    (root / "dog/link.jpg").symlink_to(root / "cat/1.jpg")
    (root / "bird").symlink_to(root.parent / "store")
    for name, target in {"cat/loop": root, "cat/above": root.parent, "cat/self": "self"}.items():
        (root / name).symlink_to(target)
    expected = {"bird/3.jpg": ["bird"], "cat/1.jpg": ["cat"], "dog/2.jpg": ["dog"], "dog/link.jpg": ["dog"]}
    assert column(read_collection(root)) == expected


def test_names_that_are_not_utf8(tree):
    try:
        root = tree(os.fsdecode(b"caf\xe9/\xff.jpg"))
    except OSError:
        pytest.skip("this file system accepts only UTF-8 names")
    assert inspect_collection(read_collection(root)).categories == {"caf\\xe9": 1}


def test_one_image_is_a_collection(tree, column):
    assert column(read_collection(tree("cat/1.jpg", "cat/2.jpg") / "cat/1.jpg")) == {"1.jpg": []}


def test_inspection_counts_readable_images_and_names_the_rest(tree):
    root = tree(*(f"cat/{number}.jpg" for number in range(12)), "dog/1.jpg", files={"dog/2.jpg": "", "dog/3.nef": ""})
    (root / "dog/4.jpg").symlink_to("gone")
    steps = []
    found = vars(inspect_collection(read_collection(root), steps.append))
    assert (found["images"], found["categories"], found["tiny_categories"]) == (13, {"cat": 12, "dog": 1}, ["dog"])
    assert found["skipped"] == [
        {"path": "dog/2.jpg", "reason": "empty file"},
        {"path": "dog/4.jpg", "reason": "file not found"},
    ]
    assert "dog/3.nef" in found["notes"][0]
    assert sum(steps) == 15


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [("gone", None, "does not exist"), ("", None, "no images"), ("", "x", "Unknown format"), ("", "voc", "format voc")],
)
def test_bad_sources(tree, name, format, message):
    with pytest.raises(InputError, match=message):
        read_collection(tree() / name, SourceOptions(format=format))


def test_names_are_printed_whatever_the_encoding_of_the_pipe(tree):
    line = [sys.executable, "-m", "ray_jobs", "inspect", tree("새/1.jpg", "chèvre/1.jpg"), "--json"]
    printed = subprocess.run(line, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert json.loads(printed.stdout)["categories"] == {"새": 1, "chèvre": 1}
