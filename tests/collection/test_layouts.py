"""Masks among the photos, categories at other places in the path, and settings that lie apart from their data."""

import io

import numpy as np
import pytest
from PIL import Image

from mining.collection import SourceOptions, inspect_collection, read_collection
from mining.errors import InputError


def encoded(pixels, format="PNG"):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, format)
    return stream.getvalue()


PHOTO = encoded(np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8))


def mask(background=0, value=255):
    pixels = np.full((20, 40), background, np.uint8)
    pixels[2:10, 4:14] = pixels[15:18, 30:35] = value
    return encoded(pixels)


@pytest.mark.parametrize(
    ("photo", "annotation", "content"),
    [
        ("{}/a (1).png", "{}/a (1)_mask.png", mask()),
        ("{}/1.jpg", "{}/1.png", mask(value=1)),
        ("{}/a1.png", "{}/a1_lesion.png", mask()),
        ("{}/images/1.png", "{}/masks/1.png", mask()),
        ("images/{}/1.jpg", "regions/{}/1.png", mask()),
        ("images/{}/1.jpg", "segmentations/{}/1.png", mask()),
        ("images/{}/1.jpg", "annotations/trimaps/{}/1.png", mask(2, 1)),
        ("test/{}/1.png", "ground_truth/{}/1_mask.png", mask()),
        ("lung_masks/{}/1.png", "lung_masks/{}_GT/1.png", mask()),
        ("{}/x_1_leftImg8bit.png", "gtFine/{}/x_1_gtFine_labelIds.png", mask()),
    ],
)
def test_masks_are_no_photos_but_give_boxes(tree, column, photo, annotation, content):
    files = {name.format(c): data for c in ("cat", "dog") for name, data in ((photo, PHOTO), (annotation, content))}
    collection = read_collection(tree(files=files))
    assert column(collection) == {photo.format(category): [category] for category in ("cat", "dog")}
    assert "2 mask(s)" in collection.notes[0]
    if "_GT" not in annotation:
        boxes = sorted(tuple(box.values())[1:6] for box in collection.boxes().to_pylist())
        assert boxes == [pytest.approx((c, *box)) for c in ("cat", "dog") for box in ((4, 2, 10, 8), (30, 15, 5, 3))]


@pytest.mark.parametrize("content", [PHOTO, mask()], ids=["photos", "drawings"])
@pytest.mark.parametrize(
    "paths",
    [
        ["mask/1.png", "no_mask/1.png"],
        ["with_mask/1_mask.png", "without_mask/1.png"],
        ["train/mask/1.png", "train/hat/1.png", "test/mask/1.png", "test/hat/1.png"],
        ["label/label_1.png", "barcode/barcode_1.png"],
        ["cat/1.png", "cat/1.jpg", "dog/1.png"],
        ["cat/1.png", "cat/1_flipped.png", "dog/1.png"],
    ],
)
def test_categories_that_are_called_like_masks_stay(tree, column, paths, content):
    assert sorted(column(read_collection(tree(files=dict.fromkeys(paths, content))))) == sorted(paths)


def test_a_category_that_the_training_split_lacks_is_on_both_sides(tree, column):
    counts = {"train/good": 5, "test/good": 5, "test/crack": 2, "test/hole": 100}
    collection = read_collection(tree(*(f"{folder}/{n}.jpg" for folder, count in counts.items() for n in range(count))))
    fit = [path.rpartition("/")[0] for path, side in column(collection, "split").items() if side == "fit"]
    assert [fit.count(folder) for folder in counts] == [5, 0, 1, pytest.approx(60, abs=12)]
    assert collection.own_split and "crack, hole" in collection.notes[0]


@pytest.mark.parametrize(
    ("paths", "option", "categories"),
    [
        (
            ["a/alley/1.jpg", "a/arena/ice/1.jpg", "b/barn/1.jpg"],
            {"category_level": "2-"},
            {"alley", "arena/ice", "barn"},
        ),
        ([f"site_{s}/{c}/1.jpg" for s in "ab" for c in ("cat", "dog")], {"category_level": "2"}, {"cat", "dog"}),
        (
            [f"train/{y}/{c}/1.jpg" for y in (2019, 2020) for c in ("cat", "dog")],
            {"category_level": "2"},
            {"cat", "dog"},
        ),
        (
            [f"{s}/{c}/1.jpg" for s in ("art", "photo") for c in ("cat", "dog", "cow")],
            {"category_level": "2"},
            {"cat", "dog", "cow"},
        ),
        ([f"cam{n}/2024-01-02/{c}/1.jpg" for n in "12" for c in ("ok", "bad")], {"category_level": "3"}, {"ok", "bad"}),
        ([f"{p}/{c}/1.jpg" for p in (10253, 8863, 9250) for c in "01"], {"category_level": "2"}, {"0", "1"}),
    ],
)
def test_categories_elsewhere_in_the_path_are_suggested(tree, paths, option, categories):
    root = tree(*paths)
    with pytest.raises(InputError) as stopped:
        read_collection(root)
    ((name, value),) = option.items()
    assert f"--{name.replace('_', '-')} {value}" in str(stopped.value).replace("'", "")
    assert set(inspect_collection(read_collection(root, SourceOptions(**option))).categories) == categories


@pytest.mark.parametrize(
    ("template", "categories"),
    [
        ("photos/{name}_{n}.jpg", {"Maine_Coon", "pug"}),
        ("patient{n}/{name}_{n}.jpg", {"cat", "dog"}),
        ("{name} ({n}).jpg", {"cat", "dog"}),
        ("{name}_a{n}f{n}e.jpg", {"cat", "dog"}),
        ("IMG_{n:04}_{name}.jpg", {"cat", "sled dog"}),
        ("train/{name}_{n}.jpg", {"0", "10"}),
    ],
)
def test_the_suggested_pattern_finds_the_categories_in_file_names(tree, template, categories):
    root = tree(*(template.format(name=name, n=n) for name in categories for n in (1, 20, 33)))
    with pytest.raises(InputError, match="--category-pattern") as stopped:
        read_collection(root)
    options = SourceOptions(category_pattern=str(stopped.value).split("'")[1])
    assert inspect_collection(read_collection(root, options)).categories == dict.fromkeys(categories, 3)


@pytest.mark.parametrize("template", ["cars_{}", "{}_imgs", "{} dataset", "my {}Set", "{} v2", "{0}/{0}"])
def test_split_folders_with_longer_names(tree, column, template):
    sides = {"train": "fit", "test": "held_out"}
    expected = {f"{template.format(s)}/{c}/1.jpg": side for s, side in sides.items() for c in ("cat", "dog")}
    collection = read_collection(tree(*expected))
    assert column(collection, "split") == expected
    assert inspect_collection(collection).categories == {"cat": 2, "dog": 2}


@pytest.mark.parametrize(
    ("paths", "categories"),
    [
        ([f"{c}/{y}/1.jpg" for c in ("cat", "dog") for y in (2019, 2020, 2021)], {"cat", "dog"}),
        ([f"{c}/clip{n}/1.jpg" for c in ("cat", "dog") for n in range(3)], {"cat", "dog"}),
        ([f"{s}/{c}/1.jpg" for s in ("training", "evaluation") for c in ("cat", "dog")], {"cat", "dog"}),
        (["images_part_1/cat/1.jpg", "images_part_2/dog/1.jpg"], {"cat", "dog"}),
        (["HAM_images_part_1/1.jpg", "HAM_images_part_2/2.jpg"], set()),
        (["photos/IMG_1.jpg", "photos/IMG_2.jpg", "photos/DSC_1.jpg", "photos/DSC_2.jpg"], set()),
        (["photos/1.jpg", "drawings/1.jpg"], {"photos", "drawings"}),
        (["train/train/1.jpg", "test/test/1.jpg"], set()),
        (["train/cat/1.jpg", "test/dog/1.jpg", "pred/pred/1.jpg"], {"cat", "dog"}),
        (["freight_train/1.jpg", "test_tube/1.jpg", "bus/1.jpg"], {"freight_train", "test_tube", "bus"}),
    ],
)
def test_folders_that_are_no_categories(tree, paths, categories):
    assert set(inspect_collection(read_collection(tree(*paths))).categories) == categories


@pytest.mark.parametrize(
    "option", [{"category_level": "0"}, {"category_level": "3"}, {"category_pattern": "("}, {"category_pattern": "x"}]
)
def test_bad_options_for_paths(tree, option):
    with pytest.raises(InputError, match="--category-"):
        read_collection(tree("cat/1.jpg"), SourceOptions(**option))


@pytest.mark.parametrize(
    ("file", "path", "source"),
    [
        ("cfg/data.yaml", "../sets/pets", "cfg/data.yaml"),
        ("cfg/data.yaml", "{root}/sets/pets", "cfg/data.yaml"),
        ("cfg/data.yaml", "sets/pets", "cfg"),
        ("cfg/data.yaml", "../sets/pets", ""),
        ("data.yaml", "sets/pets", "data.yaml"),
        ("sets/pets/data.yaml", "/elsewhere/pets", "sets/pets"),
    ],
)
def test_yolo_settings_find_their_data_and_split(tree, file, path, source):
    root = tree()
    folders = ("pets/{}/day", "pets/{}/night", "other/{}/day")
    files = {f"sets/{folder.format('labels')}/1.txt": "0 0.5 0.5 1 1" for folder in folders}
    files[file] = f"path: {path.format(root=root)}\ntrain: images/day\nval: images/night\nnames: [cat]"
    collection = read_collection(
        tree(*(f"sets/{folder.format('images')}/1.jpg" for folder in folders), files=files) / source
    )
    assert [(row["path"].split("/")[-2], row["split"]) for row in collection.images.to_pylist()] == [
        ("day", "fit"),
        ("night", "held_out"),
    ]
    assert inspect_collection(collection).categories == {"cat": 2}


def test_yolo_settings_without_names(tree, column):
    files = {"data.yaml": "train: images\nnc: 2", "labels/1.txt": "1 0.5 0.5 1 1"}
    assert column(read_collection(tree("images/1.jpg", files=files) / "data.yaml")) == {"images/1.jpg": ["1"]}


def test_cvat_boxes_subsets_and_tracks(tree, column):
    box = 'xtl="4" ytl="2" xbr="14" ybr="10"'
    images = f'<image name="1.jpg" subset="Train" width="40" height="20"><box label="a" {box}/></image>'
    images += '<image name="1.jpg" subset="Test"><tag label="a"/></image>'
    track = f'<track label="b"><box frame="0" outside="0" {box}/><box frame="1" outside="1" {box}/></track>'
    files = {
        "still/annotations.xml": f"<annotations>{images}</annotations>",
        "video/a.xml": f"<annotations>{track}</annotations>",
    }
    root = tree(
        "still/images/Train/1.jpg",
        "still/images/Test/1.jpg",
        "video/frame_000000.PNG",
        "video/frame_000001.PNG",
        files=files,
    )
    still = read_collection(root / "still")
    assert column(still, "split") == {"images/Train/1.jpg": "fit", "images/Test/1.jpg": "held_out"}
    assert [tuple(box.values())[1:6] for box in still.boxes().to_pylist()] == [("a", 4, 2, 10, 8)]
    assert column(read_collection(root / "video")) == {"frame_000000.PNG": ["b"]}


def test_what_is_left_out_is_counted_and_named(tree):
    files = dict.fromkeys(["cat/a.mp4", "cat/b.MOV", "dog/c.pdf", "README.md"], "x")
    videos, others = read_collection(tree("cat/1.jpg", "dog/1.jpg", files=files)).notes
    assert "2 video(s): cat/a.mp4, cat/b.MOV" in videos and "1 other file(s) (.pdf): dog/c.pdf" in others


def test_one_folder_beside_one_of_masks_is_no_category(tree, column):
    files = {f"{folder}/{n}.png": data for folder, data in (("X", PHOTO), ("y", mask())) for n in range(2)}
    assert column(read_collection(tree(files=files))) == {"X/0.png": [], "X/1.png": []}


@pytest.mark.parametrize("template", ["a{0}f/image.jpg", "patient_{1}/{0}.jpg", "batch{1}/{0}.jpg"])
def test_folders_of_samples_need_a_choice(tree, column, template):
    root = tree(*(template.format(n, n % 2) for n in range(6)))
    with pytest.raises(InputError, match="--category-level none"):
        read_collection(root)
    assert not any(column(read_collection(root, SourceOptions(category_level="none"))).values())
    assert all(column(read_collection(root, SourceOptions(category_level="1"))).values())


def test_two_levels_that_may_each_be_the_categories_need_a_choice(tree):
    with pytest.raises(InputError, match="--category-level 2"):
        read_collection(tree("colour/cat/1.jpg", "colour/dog/1.jpg", "grey/cat/1.jpg", "grey/dog/1.jpg"))


@pytest.mark.parametrize(("template", "categories"), [("{}_{}.png", {}), ("s{}/{}.png", {"s1": 2, "s2": 2})])
def test_tiles_and_counts_are_no_categories_in_file_names(tree, template, categories):
    root = tree(*(template.format(first, second) for first in (1, 2) for second in (1, 2)))
    assert inspect_collection(read_collection(root)).categories == categories


def test_every_joining_of_spellings_is_said(tree):
    names = ["ok", *(f"class {letter}" for letter in "abcdef")]
    paths = [f"train/{name}/{n}.jpg" for name in [*names, "a"] for n in range(2)]
    collection = read_collection(tree(*paths, *(f"test/{name.upper()}/1.jpg" for name in [*names, "a"])))
    assert inspect_collection(collection).categories == {**dict.fromkeys(names, 3), "a": 2, "A": 1}
    assert all(f"{name.upper()!r} as {name!r}" in collection.notes[0] for name in names)


def test_boxes_take_the_commoner_spelling(tree):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    names = {"1": "cat", "2": "cat", "3": "Cat"}
    files = {f"{n}.xml": f"<annotation><object><name>{c}</name>{box}</object></annotation>" for n, c in names.items()}
    assert read_collection(tree("1.jpg", "2.jpg", "3.jpg", files=files)).boxes()["category"].to_pylist() == ["cat"] * 3
