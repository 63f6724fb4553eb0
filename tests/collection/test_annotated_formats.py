import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image

from mining.collection import decode, inspect_collection, read_collection, read_image_bytes
from mining.errors import InputError


def boxes_of(collection):
    return [tuple(box.values())[1:] for box in collection.boxes().to_pylist()]


def coco(name="1.jpg", size=(40, 20), **annotation):
    return {
        "images": [{"id": 74673216, "file_name": name, "width": size[0], "height": size[1]}],
        "annotations": [{"image_id": "74673216", "category_id": 9, "bbox": [4, 2, 10, 8], **annotation}],
        "categories": [{"id": "9", "name": "train", "keypoints": ["front", "back"]}],
    }


def voc(name, difficult=0):
    corners = "<bndbox><xmin>5</xmin><ymin>3</ymin><xmax>14</xmax><ymax>10.0</ymax></bndbox>"
    part = f"<part><name>head</name>{corners}</part>"
    fields = f"<name>{name}</name><difficult>{difficult}</difficult>"
    return f"<annotation><object>{part}{fields}{corners}</object></annotation>"


def test_coco(tree, column):
    content = coco(iscrowd=1, keypoints=[5, 6, 2, 7, 8, 1])
    content["images"].append({"id": "b", "file_name": "2.jpg"})
    collection = read_collection(tree("images/1.jpg", "images/2.jpg", files={"result.json": content}))
    assert column(collection) == {"images/1.jpg": ["train"], "images/2.jpg": []}
    assert collection.images["source_id"].to_pylist() == ["74673216", "b"]
    assert collection.category_ids == {"train": "9"}
    assert boxes_of(collection) == [("train", 4, 2, 10, 8, True)]
    assert collection.keypoints().drop_columns("image_id").to_pylist() == [{"name": "front", "x": 5, "y": 6}]


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("coco/annotations/{}.json", "coco/images/{}"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/labels.json", "{}/data"),
    ],
)
def test_coco_with_a_file_for_each_split(tree, column, file, folder):
    train, val = (f"{folder.format(split)}/1.jpg" for split in ("train", "val"))
    root = tree(train, val, files={file.format(split): coco() for split in ("train", "val")})
    assert column(read_collection(root), "split") == {train: "fit", val: "held_out"}
    assert inspect_collection(read_collection(root / file.format("val"))).categories == {"train": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
def test_coco_as_editors_save_it(tree, column, encoding):
    text = json.dumps(coco() | {"categories": [{"id": 9, "name": "café"}]}, ensure_ascii=False)
    assert column(read_collection(tree("1.jpg", files={"boxes.json": text.encode(encoding)}))) == {"1.jpg": ["café"]}


def test_coco_as_python_writes_it_with_nan(tree):
    content = coco(area=float("inf"))
    content["annotations"].append({"image_id": 74673216, "category_id": 9, "bbox": [float("nan")] * 4})
    assert boxes_of(read_collection(tree("1.jpg", files={"boxes.json": content}))) == [("train", 4, 2, 10, 8, False)]


@pytest.mark.parametrize(("name", "label"), [("", "9"), ("train\0\0", "train")])
def test_coco_names_that_are_empty_or_padded(tree, column, name, label):
    content = coco() | {"categories": [{"id": 9, "name": name}]}
    assert column(read_collection(tree("1.jpg", files={"boxes.json": content}))) == {"1.jpg": [label]}


def test_coco_download_with_only_the_validation_images(tree, column):
    files = {
        "annotations/instances_train2017.json": coco("2.jpg"),
        "annotations/instances_val2017.json": coco(),
        "annotations/person_keypoints_val2017.json": coco(keypoints=[1, 1, 2, 2, 2, 2]),
    }
    collection = read_collection(tree("val2017/1.jpg", files=files))
    assert column(collection) == {"val2017/1.jpg": ["train"]}
    assert (len(collection.boxes()), len(collection.keypoints())) == (1, 2)


def test_an_export_left_among_class_folders_is_not_taken_for_the_labels(tree, column):
    export = {"info": {"description": "Weak labels from Fieldmark"}, **coco("cat/1.jpg")}
    root = tree("cat/1.jpg", files={"boxes.json": export, "boxes.csv": "pattern_id,path,category\na,cat/1.jpg,dog"})
    assert column(read_collection(root)) == {"cat/1.jpg": ["cat"]}
    assert column(read_collection(root / "boxes.json")) == {"cat/1.jpg": ["train"]}


@pytest.mark.parametrize(
    ("orientation", "drawn_upright"),
    [*((turn, True) for turn in range(1, 9)), *((turn, False) for turn in (5, 6, 7, 8))],
)
def test_boxes_on_rotated_photos_cover_the_object(tree, orientation, drawn_upright):
    stored, stream = Image.new("RGB", (40, 20)), io.BytesIO()
    stored.paste("white", (4, 2, 14, 10))
    stored.getexif()[274] = orientation
    stored.save(stream, "PNG", exif=stored.getexif())
    upright = decode(stream.getvalue()).image
    left, top, right, bottom = upright.getbbox()
    box = [left, top, right - left, bottom - top]
    content = coco("1.png", upright.size, bbox=box) if drawn_upright else coco("1.png")
    root = tree(files={"1.png": stream.getvalue(), "boxes.json": content})
    assert boxes_of(read_collection(root)) == [("train", *box, False)]


def test_voc_devkit(tree, column):
    year = "VOCdevkit/VOC2007"
    files = {
        **{f"{year}/Annotations/{key}.xml": voc(name, key - 1) for key, name in ((1, "person"), (2, "dog"))},
        **{f"{year}/ImageSets/Main/{name}.txt": keys for name, keys in (("trainval", "1\n2"), ("val", "2"))},
    }
    images = [f"{year}/JPEGImages/{key}.jpg" for key in (1, 2)]
    collection = read_collection(tree(*images, f"{year}/SegmentationClass/1.png", files=files))
    assert column(collection) == {images[0]: ["person"], images[1]: ["dog"]}
    assert collection.images["split"].to_pylist() == ["fit", "held_out"]
    assert boxes_of(collection) == [("person", 4, 2, 10, 8, False), ("dog", 4, 2, 10, 8, True)]


@pytest.mark.parametrize(
    ("image", "label"),
    [("{}/1.jpg", "{}/1.xml"), ("{}/images/1.jpg", "{}/labels/1.xml"), ("Data/{}/1.jpg", "Annotations/{}/1.xml")],
)
def test_voc_files_of_one_name_go_with_their_own_images(tree, column, image, label):
    root = tree(*map(image.format, "abc"), files={label.format(video): voc(video) for video in "abc"})
    assert column(read_collection(root)) == {image.format(video): [video] for video in "abc"}


@pytest.mark.parametrize(
    ("image", "label", "files"),
    [
        ("images/{}/1.jpg", "labels/{}/1.txt", {"data.yaml": "names: {0: no, 1: 007}\ntrain: /gone/images/train"}),
        ("{}/images/1.jpg", "{}/labels/1.txt", {"data.yaml": "names: [no, 007]\nval: ../valid/images"}),
        ("images/x{}/1.jpg", "labels/x{}/1.txt", {"set.yml": "names: [no, 007]\ntrain: [images/xtrain]"}),
        ("obj/x{}.jpg", "obj/x{}.txt", {"obj.names": "no\n007", "train.txt": "data/obj/xtrain.jpg"}),
    ],
)
def test_yolo(tree, column, image, label, files):
    labels = {label.format("train"): "0 0.5 0.5 0.5 0.5\n", label.format("valid"): "1 0 0 0.5 0.25 0.25 1\n"}
    train, valid = image.format("train"), image.format("valid")
    collection = read_collection(tree(train, valid, "runs/plot.png", files=files | labels))
    assert column(collection) == {train: ["no"], valid: ["007"]}
    assert column(collection, "split") == {train: "fit", valid: "held_out"}
    assert boxes_of(collection) == [("no", 10, 5, 20, 10, False), ("007", 0, 0, 20, 20, False)]


def test_cub(tree, column):
    files = {
        "images.txt": "5 a/1 x.jpg\n9 b/1.jpg\n",
        "classes.txt": "3 003.Wren\n4 004.Jay\n",
        "image_class_labels.txt": "9 4\n5 3\n",
        "train_test_split.txt": "5 0\n9 1\n",
        "bounding_boxes.txt": "9 4.0 2.0 10.0 8.0\n",
        "parts/parts.txt": "1 left eye\n",
        "parts/part_locs.txt": "5 1 3.0 4.0 1\n9 1 0.0 0.0 0\n",
    }
    collection = read_collection(tree("images/a/1 x.jpg", "images/b/1.jpg", files=files))
    assert column(collection) == {"images/a/1 x.jpg": ["003.Wren"], "images/b/1.jpg": ["004.Jay"]}
    assert collection.images["split"].to_pylist() == ["held_out", "fit"]
    assert boxes_of(collection) == [("004.Jay", 4, 2, 10, 8, False)]
    assert collection.keypoints().drop_columns("image_id").to_pylist() == [{"name": "left eye", "x": 3, "y": 4}]


def python_2_batch(labels, pixels):
    """The opcodes of the original files, whose strings are bytes."""
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x02M\x00\x0c\x86"
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    data = b"\x89T" + pixels.size.to_bytes(4, "little") + pixels.tobytes() + b"tb"
    return b"\x80\x02}(U\x04data" + array + dtype + data + b"U\x06labels](K%cK%ceu." % tuple(labels)


@pytest.mark.parametrize("kind", ["binary", "python 2", 2, 4, 5])
def test_cifar(tree, kind):
    labels, pixels = [3, 9], np.random.default_rng(0).integers(0, 256, (2, 3072), np.uint8)
    if kind == "binary":
        suffix, batch = ".bin", np.column_stack([labels, pixels]).astype(np.uint8).tobytes()
    elif kind == "python 2":
        suffix, batch = "", python_2_batch(labels, pixels)
    else:
        suffix, batch = "", pickle.dumps({b"data": pixels, b"labels": labels}, kind)
    collection = read_collection(
        tree(files={f"cifar/{name}{suffix}": batch for name in ("data_batch_1", "test_batch")})
    )
    assert collection.images["categories"].to_pylist() == [["cat"], ["truck"]] * 2
    assert collection.images["split"].to_pylist() == ["fit", "fit", "held_out", "held_out"]
    image = decode(read_image_bytes(collection.root, collection.images["path"][3].as_py())).image
    assert (np.asarray(image) == pixels[1].reshape(3, 32, 32).transpose(1, 2, 0)).all()


def test_a_pickle_runs_no_code(tree, tmp_path):
    with pytest.raises(InputError, match=r"os\.mkdir"):
        read_collection(tree(files={"data_batch_1": f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR."}))
    assert not (tmp_path / "made").exists()


ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": '{"images": [{"file_name": "1.jpg", '}, "not valid COCO JSON"),
        ({"a.json": coco(category_id=2)}, "category id 2"),
        ({"1.xml": "<annotation><object>"}, "1.xml: not valid XML"),
        ({"1.xml": f'<!DOCTYPE a [<!ENTITY e0 "ha">{ENTITIES}]>{voc("&e9;")}'}, "amplification"),
        ({"classes.txt": "a", "1.txt": "1 0.5 0.5 1 1"}, "class 1 has no name"),
        ({"classes.txt": "a", "1.txt": "0 0.5"}, "not a class number and a box"),
        ({"test_batch.bin": "short"}, "not a whole CIFAR-10 batch"),
    ],
)
def test_damaged_annotations_name_the_cause(tree, files, message):
    with pytest.raises(InputError, match=message):
        read_collection(tree("1.jpg", files=files))


@pytest.mark.parametrize(
    ("name", "format", "images", "categories", "fit"),
    [
        ("cub12", "cub", 709, 12, 360),
        ("flowers17", "folders", 1360, 17, None),
        ("scenes15", "folders", 1350, 15, 900),
        ("cifar10", "folders", 4000, 10, 3000),
        ("voc07-yolo", "yolo", 550, 20, 350),
        ("voc12-xml", "voc", 30, 16, None),
        ("coco-mini", "coco", 80, 80, None),
        ("formats", "folders", 87, 5, None),
    ],
)
def test_public_sets(shared_data, name, format, images, categories, fit):
    found = inspect_collection(read_collection(shared_data / name))
    assert (found.format, found.images, len(found.categories)) == (format, images, categories)
    assert found.skipped == found.notes == []
    assert fit in (None, found.splits["fit"])
