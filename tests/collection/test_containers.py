"""Images inside archives and Parquet, against the bytes that were put there."""

import gzip
import io
import json
import random
import struct
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mining.collection import SourceOptions, UnreadableImage, inspect_collection, read_collection, read_image_bytes
from mining.collection.containers import inflating, memory
from mining.errors import InputError, Outage


def packed(name, files):
    stream = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(stream, "w") as archive:
            for number, (path, data) in enumerate(files.items()):
                archive.writestr(path, data, zipfile.ZIP_STORED if number % 2 else zipfile.ZIP_DEFLATED)
    else:
        with tarfile.open(fileobj=stream, mode="w:" + name.partition(".tar")[2][1:]) as archive:
            for path, data in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def parquet(columns, features=None, **options):
    stream = io.BytesIO()
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(pa.table(columns, metadata=metadata), stream, **options)
    return stream.getvalue()


def contents(collection, shuffled=False):
    paths = collection.images["path"].to_pylist()
    if shuffled:
        random.Random(0).shuffle(paths)
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(paths, pool.map(lambda path: read_image_bytes(collection.root, path), paths), strict=True))


def noise(count, size):
    generator = random.Random(count)
    return [generator.randbytes(generator.randrange(1, 2 * size)) for _ in range(count)]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_an_archive_reads_as_its_unpacked_folder(tree, name, as_new_process, monkeypatch):
    images = noise(60, 50_000 if name.endswith("gz") else 500)
    files = {f"set/{('cat', 'é b')[n % 2]}/{'long' * 30}{n}.jpg": data for n, data in enumerate(images)}
    root = tree(files=files | {f"../{name}": packed(name, files | {"__MACOSX/set/._1.jpg": b""})})
    plain, archive = read_collection(root), read_collection(root.parent / name)
    assert archive.images.drop_columns("image_id") == plain.images.drop_columns("image_id")
    as_new_process()
    monkeypatch.setattr(memory.BLOCKS, "_budget", 2**20)
    assert contents(archive, shuffled=True) == files


@pytest.mark.parametrize(
    "archives",
    [
        {"cat.zip": ["1.jpg"], "dog.tar": ["./2.jpg"]},
        {"part1.zip": ["cat/1.jpg"], "part2.zip": ["dog/2.jpg"], "teaser.png": None},
        {"train.zip": ["train/cat/1.jpg"], "val-00.tar": ["dog\\2.jpg"]},
        {"images.zip": ["1.jpg", "2.jpg"], "labels.csv": "file,label\n1.jpg,cat\n2.jpg,dog"},
        {"all.zip": {"a/1.jpg": b"", "a/2.jpg": b"", "m.csv": b"file,label\n1.jpg,cat\n2.jpg,dog"}},
        {
            "s-0.tar": {"0.jpg": b"", "0.json": b'{"label": "cat"}'},
            "s-1.tar": {"0.jpg": b"", "0.json": b'{"label": "dog"}'},
        },
        {"s-0.tar": {"0.in.jpg": b"", "0.out.cls": b"cat", "1.in.jpg": b"", "1.out.cls": b"dog"}},
        {"s-0.tar.gz": {"0.in.jpg": b"", "0.label": b"cat", "1.in.jpg": b"", "1.label": b"dog"}},
        {"cat/1.jpg": None, "dog/2.jpg": None, "old.zip": ["bird/3.jpg"]},
    ],
)
def test_a_folder_of_archives(tree, archives):
    files = {
        name: packed(name, content if isinstance(content, dict) else dict.fromkeys(content, b""))
        if isinstance(content, list | dict)
        else content or b""
        for name, content in archives.items()
    }
    assert read_collection(tree(files=files)).images["categories"].to_pylist() == [["cat"], ["dog"]]


def test_a_tar_of_one_tar_for_each_class(tree):
    inner = {"cat": {"1.jpg": b"one", "2.jpg": b"two" * 999}, "dog": {"1.jpg": b"three"}}
    outer = packed("a.tar", {f"{name}.tar": packed("a.tar", files) for name, files in inner.items()})
    collection = read_collection(tree(files={"a.tar": outer}) / "a.tar")
    assert collection.images["categories"].to_pylist() == [["cat"], ["cat"], ["dog"]]
    assert list(contents(collection).values()) == [b"one", b"two" * 999, b"three"]


def test_shards_without_labels_give_a_split_and_no_categories(tree, column):
    files = {name: packed(name, {"1.jpg": b"", "1.txt": b"a cat on a mat"}) for name in ("train-00.tar", "test-00.tar")}
    collection = read_collection(tree(files=files))
    assert column(collection, "split") == {"train-00.tar/1.jpg": "fit", "test-00.tar/1.jpg": "held_out"}
    assert collection.images["categories"].to_pylist() == [[], []]


def test_annotations_inside_an_archive_and_a_folder_named_like_one(tree, column):
    files = {
        "images/1.jpg": b"one",
        "labels/1.txt": b"0 0.5 0.5 1 1",
        "data.yaml": b"names: [cat]",
        "t.csv": b"id,tag\n1,x",
    }
    root = tree(files={"a.zip": packed("a.zip", files), "b.zip/dog/1.jpg": "two"})
    assert column(read_collection(root / "a.zip")) == {"images/1.jpg": ["cat"]}
    assert column(read_collection(root / "a.zip/t.csv")) == {"images/1.jpg": ["x"]}
    assert contents(read_collection(root / "b.zip")) == {"dog/1.jpg": b"two"}


@pytest.mark.parametrize("rows_a_group", [7, 1000])
def test_hugging_face_parquet(tree, rows_a_group, as_new_process, monkeypatch):
    images, names = noise(600, 100), {"names": ["cat", "dog"], "_type": "ClassLabel"}
    columns = {
        "mask": [{"bytes": b"mask", "path": None}] * 600,
        "image": [{"bytes": data, "path": f"x/{n}.jpg" if n % 2 else None} for n, data in enumerate(images)],
        "label": [n % 3 - 1 for n in range(600)],
    }
    data = parquet(columns, {"label": names}, row_group_size=rows_a_group)
    collection = read_collection(tree(files={"data/train-00000-of-00001.parquet": data}))
    assert collection.images["categories"].to_pylist() == [[], ["cat"], ["dog"]] * 200
    assert collection.category_ids == {"cat": "0", "dog": "1"}
    as_new_process()
    monkeypatch.setattr(memory.BLOCKS, "_budget", 30_000)
    assert [data for _, data in sorted(contents(collection, shuffled=True).items())] == images


@pytest.mark.parametrize(
    ("columns", "features", "categories"),
    [
        ({"jpg": [b"a", b"b"], "kind": ["x", "y"]}, None, [["x"], ["y"]]),
        ({"img": [b"a", b"b"], "text": ["a cat", "a dog"]}, None, [[], []]),
        (
            {"image": [b"a", b"b"], "artist": [1, 0]},
            {"artist": {"names": ["p", "q"], "_type": "ClassLabel"}},
            [["q"], ["p"]],
        ),
        (
            {"image": [b"a", b"b"], "objects": [{"id": [7, 8], "category": [0, 1]}, {"id": [], "category": []}]},
            {"objects": {"feature": {"category": {"names": ["p", "q"], "_type": "ClassLabel"}}, "_type": "Sequence"}},
            [["p", "q"], []],
        ),
    ],
)
def test_other_shapes_of_parquet(tree, columns, features, categories):
    root = tree(files={"a.parquet": parquet(columns, features)})
    for source in root, root / "a.parquet":
        collection = read_collection(source)
        assert collection.images["categories"].to_pylist() == categories
        assert list(contents(collection).values()) == [b"a", b"b"]


def test_a_column_of_images_is_known_by_its_content(tree):
    photo = (tree("../1.jpg").parent / "1.jpg").read_bytes()
    data = parquet({"embedding": [b"1234"], "blob": [photo], "label": ["x"]})
    assert list(contents(read_collection(tree(files={"a.parquet": data}))).values()) == [photo]


def test_parquet_that_needs_a_choice(tree):
    data = parquet({"image": [b"a", b"b"], "fine_label": ["p", "q"], "coarse_label": ["x", "x"]})
    root = tree(files={"full/train.parquet": data, "small/train.parquet": data})
    with pytest.raises(InputError, match="fine_label, coarse_label"):
        read_collection(root / "full")
    with pytest.raises(InputError, match="several folders: full, small"):
        read_collection(root, SourceOptions(category_column="fine_label"))
    assert len(read_collection(root / "full", need_labels=False).images) == 2


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.parquet"])
def test_s3_is_read_by_the_shard(s3, name, as_new_process):
    images = noise(300, 5000 if name.endswith("gz") else 30_000)
    if name.endswith("parquet"):
        s3.objects[f"set/{name}"] = parquet({"image": images, "label": [0, 1] * 150}, row_group_size=10)
    else:
        files = {
            f"{n:03}.{kind}": data for n, image in enumerate(images) for kind, data in (("jpg", image), ("cls", b"1"))
        }
        s3.objects[f"set/{name}"] = packed(name, files)
    collection = read_collection("s3://bucket/set")
    as_new_process()
    assert list(contents(collection).values()) == images
    assert len(s3.requests) < 25
    as_new_process()
    s3.bytes_sent = 0
    assert read_image_bytes(collection.root, collection.images["path"][-1].as_py()) == images[-1]
    assert s3.bytes_sent < 5 * 2**20
    as_new_process()
    s3.faults = iter([(400, "ExpiredToken")] * 99)
    with pytest.raises(Outage):
        contents(collection)


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz", "a.parquet"])
@pytest.mark.parametrize("length", [0, 3000, 4096])
def test_a_container_that_is_cut_short_is_refused(tree, name, length):
    images = [random.Random(n).randbytes(1500) for n in range(9)]
    whole = (
        parquet({"image": images})
        if "parquet" in name
        else packed(name, {f"{n}.jpg": data for n, data in enumerate(images)})
    )
    with pytest.raises(InputError, match=name):
        read_collection(tree(files={name: whole[:length]}))


def test_joined_archives_and_links(tree):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, kind, target in ("2.jpg", tarfile.LNKTYPE, "1.jpg"), ("3.jpg", tarfile.SYMTYPE, "../outside.jpg"):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            archive.addfile(link)
    joined = packed("a.tar.gz", {"../../1.jpg": b"one"}) + gzip.compress(stream.getvalue())
    root = tree("outside.jpg", files={"a.tgz": joined})
    assert contents(read_collection(root / "a.tgz")) == {"1.jpg": b"one", "2.jpg": b"one", "3.jpg": b""}


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.tar.bz2", "a.parquet"])
def test_what_inflates_too_far_is_refused(tree, name, monkeypatch):
    monkeypatch.setattr(inflating, "ANY_RATIO_UP_TO", 2**20)
    zeros = bytes(3 * 2**20)
    data = parquet({"image": [zeros]}, compression="zstd") if "parquet" in name else packed(name, {"1.jpg": zeros})
    with pytest.raises(InputError, match="inflates too far"):
        read_collection(tree(files={name: data}))


def test_a_member_that_lies_about_its_size_is_one_unreadable_image(tree):
    photo = (tree("../1.jpg").parent / "1.jpg").read_bytes()
    data = packed("a.zip", {"bad.jpg": bytes(10**6), "good.jpg": photo}).replace(
        struct.pack("<I", 10**6), struct.pack("<I", 99)
    )
    root = tree(files={"a.zip": data})
    collection = read_collection(root / "a.zip")
    assert inspect_collection(collection).skipped == [{"path": "bad.jpg", "reason": "damaged in its archive"}]
    with pytest.raises(UnreadableImage, match="not found"):
        read_image_bytes(collection.root, "other.jpg")
    (root / "a.zip").unlink()
    with pytest.raises(Outage, match="gone"):
        read_image_bytes(collection.root, "good.jpg")
