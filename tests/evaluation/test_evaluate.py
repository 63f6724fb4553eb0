"""`evaluate` on a drawn collection whose boxes and keypoints are known."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import normalized_mutual_info_score
from typer.testing import CliRunner

import mining
from mining.geometry.boxes import centres, iou
from ray_jobs.cli import app

pytestmark = pytest.mark.long

KEYPOINTS = ["eye", "tail"]
IMAGES = 30  # of each species
NO_AUDIT = {"audit": {"overlays": False, "styles": False}}


@pytest.fixture(scope="module")
def drawn(aquarium):
    """For each path, the boxes of what is in it."""
    boxes = {}
    for planted in aquarium.truth:
        if int(planted.path[-8:-4]) < IMAGES:
            boxes.setdefault(planted.path, {})[planted.name] = np.array(planted.box)
    return boxes


def write_coco(folder, aquarium, drawn, with_watermarks=False):
    """With watermarks as a category of their own, some images have two."""
    names, images, annotations = [*aquarium.species, *["watermark"] * with_watermarks], [], []
    for number, (path, boxes) in enumerate(drawn.items()):
        (folder / path).parent.mkdir(exist_ok=True)
        width, height = Image.open(shutil.copy(aquarium.folder / path, folder / path)).size
        images.append({"id": number, "file_name": path, "width": width, "height": height})
        points = [value for name in KEYPOINTS for value in (*centres(boxes[name]), 2)]
        objects = [(path.split("/")[0], boxes["fish"], points)]
        if with_watermarks and "watermark" in boxes:
            objects.append(("watermark", boxes["watermark"], []))
        for name, box, points in objects:
            marks = {"bbox": [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()], "keypoints": points}
            annotations.append({"id": len(annotations), "image_id": number, "category_id": names.index(name)} | marks)
    categories = [{"id": number, "name": name, "keypoints": KEYPOINTS} for number, name in enumerate(names)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="module")
def source(aquarium, drawn, tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco"), aquarium, drawn)


@pytest.fixture(scope="module")
def catalog(source, tmp_path_factory):
    """At the default size, whose features other tests need too."""
    config = {"methods": {"upm": {"parts": 3}, "patternnet": {"neurons": 6}}} | NO_AUDIT
    return mining.mine(source, tmp_path_factory.mktemp("out"), method=["upm", "patternnet"], config=config)


def evaluate(catalog, *arguments):
    return CliRunner().invoke(app, ["evaluate", str(catalog.location), *arguments])


def figures(catalog, method, section):
    [run] = json.loads(evaluate(catalog, "--json", "--method", method, "--section", section).stdout)
    return run.get(section)


def held_out_boxes(catalog, kind):
    found = catalog.query(
        """SELECT path, list([x, y, x + o.width, y + o.height]) AS boxes, list(rank) AS ranks
        FROM occurrences o JOIN patterns USING (pattern_id) JOIN images USING (image_id)
        WHERE kind = ? AND counted GROUP BY path""",
        [kind],
    )
    return [(row["path"], np.array(row["boxes"]), row["ranks"]) for row in found.to_pylist()]


def test_corloc_is_that_of_the_catalogs_own_boxes(catalog, drawn):
    overlaps = np.array([iou(box, drawn[path]["fish"]) for path, [box], _ in held_out_boxes(catalog, "object")])
    found = figures(catalog, "upm", "corloc")
    assert found["held_out_images"] == len(overlaps)
    assert found["corloc"] == pytest.approx(np.mean(overlaps >= 0.5))
    assert found["mean_iou"] == pytest.approx(overlaps.mean(), abs=0.01)
    assert found["whole_image_corloc"] < found["corloc_low"] <= found["corloc"] <= found["corloc_high"]


def test_keypoint_agreement_is_that_of_the_catalogs_own_parts(catalog, drawn):
    pairs = [
        (name, ranks[np.linalg.norm(centres(boxes) - centres(drawn[path][name]), axis=1).argmin()])
        for path, boxes, ranks in held_out_boxes(catalog, "part")
        for name in KEYPOINTS
    ]
    found = figures(catalog, "upm", "keypoints")
    assert (found["parts"], found["keypoints"]) == (3, len(pairs))
    expected = normalized_mutual_info_score(*zip(*pairs, strict=True))
    assert found["nearest_box"]["nmi"] == pytest.approx(expected, abs=0.03)  # the catalog's boxes are whole pixels
    assert found["nmi"] > 0.6


def test_the_streams_tell_the_species_apart(source, tmp_path):
    small = {"backbone": "resnet18.a1_in1k", "layer": "layer3", "image_size": 96}
    found = figures(mining.mine(source, tmp_path, method="upm", **small), "upm", "streams")
    assert found["classes"] == 3 and found["fit_images"] + found["held_out_images"] == 3 * IMAGES
    for name in "object", "parts", "image_object", "image_object_parts":
        assert found[name]["accuracy"] > 0.8
        assert found[name]["lead_over_image"] == pytest.approx(found[name]["accuracy"] - found["image"]["accuracy"])


def test_pattern_scores_classify_beside_a_probe(catalog):
    found = figures(catalog, "patternnet", "classification")
    ours, probe = found["patterns"], found["linear_probe"]
    assert min(ours["accuracy"], ours["macro_f1"]) > 0.9 and "pool5_svm" not in found
    assert probe["lead_low"] < probe["patterns_lead"] == pytest.approx(ours["accuracy"] - probe["accuracy"])


def test_proposals_find_the_fish_better_than_the_patterns_own_boxes(catalog):
    found = figures(catalog, "patternnet", "proposals")
    assert found["boxes_per_image"] == 5 and found["objects"] == found["held_out_images"]
    assert found["patterns"]["recall"] > 0.9 and found["patterns"]["mabo"] > 0.7 > found["pattern_boxes"]["mabo"]


def test_objects_are_detected_with_their_category(catalog):
    found = figures(catalog, "upm", "objects")
    assert min(found["mean_average_precision"], found["mean_average_precision_with_labels"]) > 0.7
    assert found["mean_average_precision"] == pytest.approx(np.mean(list(found["average_precision"].values())))


def test_several_labels_an_image_give_mean_average_precision(aquarium, drawn, tmp_path_factory):
    source = write_coco(tmp_path_factory.mktemp("coco"), aquarium, drawn, with_watermarks=True)
    config = {"methods": {"patternnet": {"neurons": 6}}} | NO_AUDIT
    out = tmp_path_factory.mktemp("out")
    catalog = mining.mine(source, out, method="patternnet", category=["starred", "watermark"], config=config)
    found = figures(catalog, "patternnet", "classification")
    assert found["classes"] == 2 and list(found["patterns"]) == ["mean_average_precision"]
    assert found["patterns"]["mean_average_precision"] > 0.9


def test_a_section_that_does_not_apply_is_left_out(catalog):
    assert figures(catalog, "upm", "classification") is figures(catalog, "patternnet", "corloc") is None
    assert "\ncorloc:\n  held_out_images: " in evaluate(catalog, "--section", "CorLoc").stdout


@pytest.mark.parametrize(
    ("asked", "message"), [({"section": "recal"}, "'recal'"), ({"method": "grima"}, "no grima run")]
)
def test_what_cannot_be_evaluated_is_named(catalog, asked, message):
    with pytest.raises(mining.InputError, match=message):
        mining.evaluate(catalog, **asked)
