import csv
import io
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mining.collection import SourceOptions, inspect_collection, read_collection
from mining.errors import InputError

CLEAN = "path,category\npics/a.jpg,007\npics/é b.jpg,NA\n"
EXPECTED = {"pics/a.jpg": ["007"], "pics/é b.jpg": ["NA"]}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n,\n")),
        *(title + CLEAN for title in ("My photos; all\n\n", "Photos,\n,\n", "sep=,\n", "File,2024\n")),
        *(CLEAN.replace("path,category", header) for header in ("File Name, LABEL ", "image,class")),
        *(CLEAN.replace("pics/", folder) for folder in ("pics\\", "./pics/", "PICS/", "", "C:\\Users\\me\\pics\\")),
        CLEAN.replace(".jpg", ""),
        CLEAN + CLEAN,
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_a_table_as_people_save_it(tree, column, content):
    root = tree(*EXPECTED, files={"labels.csv": content})
    assert column(read_collection(root / "labels.csv")) == column(read_collection(root)) == EXPECTED


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("aß새,;\"'\n 0", min_size=1).map(str.strip).filter(bool), min_size=1), st.sampled_from(",;\t"))
def test_any_labels_survive_and_rows_of_one_image_are_merged(tree, column, labels, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("path", "label"), *(("a.jpg", label) for label in labels)])
    root = tree("a.jpg", files={"t.csv": text.getvalue()})
    collection = read_collection(root / "t.csv", SourceOptions(category_separator="none"))
    assert column(collection) == {"a.jpg": sorted({" ".join(label.split()) for label in labels})}


def test_json_lines_and_parquet(tree, column):
    lines = '{"file": "a.jpg"}\n\n{"file": "b.jpg", "label": ["y", "x"]}\n{"file": "c.jpg", "label": 7}'
    root = tree("a.jpg", "b.jpg", "c.jpg", files={"t.jsonl": lines})
    pq.write_table(pa.table({"file": ["a.jpg", "b.jpg"], "label": [float("nan"), 7.0]}), root / "t.parquet")
    assert column(read_collection(root / "t.jsonl")) == {"a.jpg": [], "b.jpg": ["x", "y"], "c.jpg": ["7"]}
    assert column(read_collection(root / "t.parquet")) == {"a.jpg": [], "b.jpg": ["7"]}


def test_named_columns_and_groups(tree, column):
    rows = "".join(f"{number}.jpg;x;{number % 20};no\n" for number in range(200))
    options = SourceOptions(path_column="Datei", category_column="art", group_column="Ort")
    collection = read_collection(tree(files={"t.csv": "Datei;Art;Ort;label\n" + rows}), options)
    sides = {(row["group"], row["split"]) for row in collection.images.to_pylist()}
    assert len(sides) == 20 and {side for _, side in sides} == {"fit", "held_out"}
    assert column(collection)["0.jpg"] == ["x"]


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": "file,label,split\n1.jpg,x,train\n1.jpg,y,test\n"},
        {"train.csv": "file,label\n1.jpg,x\n", "test.csv": "file,label\n1.jpg,y\n"},
        {"train/metadata.csv": "file,label\n1.jpg,x\n", "test/metadata.csv": "file,label\n1.jpg,y\n"},
    ],
)
def test_splits_with_the_same_file_names(tree, column, files):
    collection = read_collection(tree("train/1.jpg", "test/1.jpg", files=files))
    assert column(collection) == {"train/1.jpg": ["x"], "test/1.jpg": ["y"]}
    assert column(collection, "split") == {"train/1.jpg": "fit", "test/1.jpg": "held_out"}


@pytest.mark.parametrize("value", ["Test", " val ", "PublicTest", "hold-out", ""])
def test_names_of_held_out_splits(tree, column, value):
    root = tree(files={"t.csv": f"file,label,split\n1.jpg,x,TRAIN\n2.jpg,x,{value}\n"})
    assert column(read_collection(root / "t.csv"), "split") == {"1.jpg": "fit", "2.jpg": "held_out"}


def test_a_column_that_holds_no_splits_is_ignored(tree, column):
    rows = "".join(f"{number}.jpg,x,flickr\n" for number in range(30))
    root = tree(files={"origin.csv": "file,label,dataset\n" + rows, "odd.csv": "file,label,split\n" + rows})
    hashed = column(read_collection(root / "origin.csv"), "split")
    assert set(hashed.values()) == {"fit", "held_out"}
    assert column(read_collection(root / "odd.csv", SourceOptions(split_column="none")), "split") == hashed


def test_absolute_missing_and_web_paths(tree):
    root = tree("a/1.jpg", "b/2.jpg", "../outside.jpg")
    tree(files={"t.csv": f"path,label\n{root}/a/1.jpg,x\n{root.parent}/outside.jpg,x\na/2.jpg,y\nhttps:///3.jpg,y"})
    found = inspect_collection(read_collection(root))
    assert found.categories == {"x": 2}
    assert [image["path"] for image in found.skipped] == ["a/2.jpg", "https:///3.jpg"]
    assert "not fetched" in found.skipped[1]["reason"]
    assert "b/2.jpg" in found.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "no path column"),
        ("t.csv", "path,label\n", "lists no images"),
        ("t.csv", "path,breeds,colours\na/1.jpg,pug,tan\n", "--category-column"),
        ("t.csv", "path,label,Label\na/1.jpg,x,y\n", "two columns"),
        ("t.csv", "path,label\na/1.jpg,x,y\n", "line 2"),
        ("t.csv", 'path,label\na/1.jpg,"x\nb/1.jpg,y\n', "line 3"),
        ("t.csv", "path,label\n1.jpg,x\n", "could be a/1.jpg or b/1.jpg"),
        ("t.csv", "path,label,set\na/1.jpg,x,train\nb/1.jpg,x,trian\n", r"'trian'.*b/1\.jpg"),
        ("t.csv", "path,label,split\na/1.jpg,x,train+val\nb/1.jpg,x,test\n", "not a split"),
        ("t.csv", "path,label,split\na/1.jpg,x,0\nb/1.jpg,x,1\n", "--split-column none"),
        ("t.jsonl", '{"path": "a/1.jpg"}\n[1]', "line 2"),
        ("t.parquet", "text", "cannot be read"),
    ],
)
def test_unclear_tables_name_the_cause(tree, name, content, message):
    with pytest.raises(InputError, match=message):
        read_collection(tree("a/1.jpg", "b/1.jpg", files={name: content}) / name)


def test_several_tables_need_a_choice(tree, column):
    root = tree(*EXPECTED, files={"old.csv": CLEAN, "new.csv": CLEAN.replace("007", "008")})
    with pytest.raises(InputError, match="several tables"):
        read_collection(root)
    assert column(read_collection(root, SourceOptions(format="folders")))["pics/a.jpg"] == ["pics"]
