"""The audit's findings, as the keep list, the report and the terminal give them."""

import csv
import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from bs4 import BeautifulSoup
from PIL import Image

import mining
from mining import InputError
from mining.catalog import schema
from mining.catalog.audit import audits_of
from mining.catalog.publish import publish, staging_folder
from mining.catalog.reviews import add_reviews
from mining.collection import content_hash, read_collection
from mining.execution.progress import Progress
from mining.io.digests import digest
from mining.io.storage import absolute, write_table
from mining.report.drawing import colour
from ray_jobs.cli.summary import print_summary

LOOKED_FOR = {"images": 30, "smallest_mark": 0.025, "fewest_marked": 3, "styles": ["colour cast", "blur"]}
LOOKED_FOR |= {"backgrounds": True, "labels": True}
PATHS = [f"{name}/{number}.png" for name in ("cat", "dog", "owl") for number in range(10)]


def files(name, *numbers):
    return [f"{name}/{number}.png" for number in numbers]


def pattern(key, paths, role="mark", kind="overlay", overlay=None, **row):
    """The pattern "cat-1" is of the category "cat"."""
    details = json.dumps({"overlay": overlay or key} if kind == "overlay" else {})
    stated = {"pattern_id": key, "category": key.split("-")[0], "role": role, "kind": kind, "details": details}
    return stated | {"likely_shortcut": role != "subject", "shortcut_reason": f"<{key}>", "paths": paths} | row


class Notes(Progress):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += text + "\n"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit") / "photos"
    for number, path in enumerate(PATHS):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (60, 40), (8 * number, 90, 160)).save(folder / path)
    return folder


@pytest.fixture
def build(photos, tmp_path):
    """A catalog of the photos. In each category, 0 to 5 are fit images and the others are held out."""

    def build(patterns=(), copies=(), suspects=(), *, audit=LOOKED_FOR, images=None, reviews=(), run_id="run", **run):
        run = {"source": str(photos), "root": str(photos), "format": "folders", "method": "vigmm-parm"} | run
        run = {"categories": ["cat", "dog", "owl"], "audit": audit and json.dumps(audit), "backbone": "none"} | run
        run = dict.fromkeys(("category_ids", "settings", "category_notes"), "{}") | run
        listed = [
            {"image_id": digest(path), "path": path, "categories": [path[:3]], "width": 60, "height": 40}
            | {"split": "fit" if int(path[4]) < 6 else "held_out", "in_panel": int(path[4]) >= 6, "counted": True}
            | {"status": "ok", "is_reference": False, "content_hash": content_hash((photos / path).read_bytes())}
            | (images or {}).get(path, {})
            for path in PATHS
        ]
        figures = {"method": run["method"], "confirmed": True, "q_value": 0.01, "held_out_images": 4, "other_images": 8}
        boxes = [
            {"pattern_id": row["pattern_id"], "image_id": digest(path), "score": 1 - place / 100, "instance": 0}
            | dict(zip(("x", "y", "width", "height"), (0, 0, 60, 40) if is_style else (5, 25, 20, 10), strict=True))
            for row in patterns
            for is_style in [row["kind"] == "style"]
            for place, path in enumerate(row["paths"])
        ]
        pairs = [{"image_id": digest(a), "other_image_id": digest(b), "difference": "mirrored"} for a, b in copies]
        doubts = [
            {"image_id": digest(path), "category": path[:3], "suggested_category": name, "score": 0.9}
            for path, name in suspects
        ]
        ranked = [figures | {"rank": at + 1, "detector": at} | row for at, row in enumerate(patterns)]
        tables = {
            schema.RUN_FILE: (schema.RUNS, [run]),
            schema.IMAGES_FILE: (schema.IMAGES, listed),
            schema.PATTERNS_FILE: (schema.PATTERNS, ranked),
            schema.EXAMPLES_FILE: (schema.EXAMPLES, [box | {"role": "best"} for box in boxes]),
            "occurrences-00000.parquet": (schema.OCCURRENCES, boxes),
            "instances-00000.parquet": (schema.INSTANCES, boxes),
        }
        if audit:
            tables |= {schema.COPIES_FILE: (schema.COPIES, pairs), schema.SUSPECTS_FILE: (schema.SUSPECTS, doubts)}
        location = absolute(tmp_path / "catalog")
        with staging_folder(location) as staging:
            for name, (columns, rows) in tables.items():
                table = pa.Table.from_pylist([row | {"run_id": run_id} for row in rows], columns)
                write_table(staging / "new" / name, table)
            publish(staging / "new", location, run_id)
        if reviews:
            add_reviews(location, [{"pattern_id": key, "verdict": verdict} for key, verdict in reviews])
        return mining.Catalog(location, [run_id])

    return build


def read_csv(file):
    with file.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def dropped(photos, tmp_path):
    """The paths that a keep list drops, with their reasons, after checking that it reads back without them."""

    def dropped(catalog, **options):
        rows = read_csv(file := mining.export(catalog, "keep", tmp_path / "lists/keep.csv", **options))
        assert list(rows[0]) == ["path", "category", "split", "group", "keep", "reason"]
        assert [row["path"] for row in rows] == [str(photos / path) for path in PATHS]
        gone = {path: row["reason"] for path, row in zip(PATHS, rows, strict=True) if row["keep"] == "False"}
        collection = read_collection(file)
        assert collection.images["path"].to_pylist() == [str(photos / path) for path in PATHS if path not in gone]
        assert collection.notes[0] == f"Left out {len(gone)} image(s) that keep.csv says to drop."
        return gone

    return dropped


EVERYTHING = [
    pattern("cat-1", [*files("cat", 0, 1, 7), "owl/3.png"], overlay=1),
    pattern("dog-1", files("dog", 2), overlay=1, confirmed=False),
    pattern("cat-2", files("cat", 0, 1, 7, 9), kind="region"),
    pattern("owl-1", files("owl", 0), confirmed=False),
    pattern("dog-2", files("dog", 3, 4), "style", "style"),
    pattern("dog-3", files("dog", 5), "style", "style", confirmed=False),
    pattern("owl-2", files("owl", 1), "background", "region"),
    pattern("owl-3", files("owl", 2), "background", "region"),
    pattern("cat-3", files("cat", 4), "subject", "region"),
]
MARKED = {*files("cat", 0, 1, 7), "dog/2.png", *files("owl", 0, 3)}


def test_patterns_become_one_finding_for_each_thing_also_across_methods(build):
    build(EVERYTHING)
    again = [row | {"pattern_id": row["pattern_id"] + "b"} for row in EVERYTHING]
    (audit,) = audits_of(build(again, run_id="again", method="grima"))
    assert [(each.kind, each.count, each.count_elsewhere, len(each.patterns)) for each in audit.findings] == [
        ("mark", "4 of 20 images of cat and dog", "1 of 10 others", 6),
        ("style", "2 of 10 images of dog", "0 of 20 others", 2),
        ("background", "2 of 10 images of owl", "0 of 20 others", 4),
        ("mark", "1 of 10 images of owl", "0 of 20 others", 2),
    ]


def test_two_overlays_in_the_same_files_stay_two(build):
    (audit,) = audits_of(build([pattern(key, files("cat", 0, 1)) for key in ("cat-1", "cat-2")]))
    assert [finding.description for finding in audit.findings] == ["<cat-1>", "<cat-2>"]


def test_options_choose_what_is_dropped(build, dropped, fieldmark, tmp_path):
    catalog = build(EVERYTHING, [("dog/0.png", "dog/9.png")], [("cat/5.png", "owl")])
    assert dropped(catalog).keys() == MARKED | {"dog/0.png"}
    assert dropped(catalog)["owl/3.png"] == "mark: <cat-1>"
    assert dropped(catalog, keep=["marks", "copies"]) == {}
    further = dropped(catalog, drop=["styles", "backgrounds", "suspects"], pattern=["cat-3"], keep="marks")
    assert further.keys() == {*files("dog", 0, 3, 4), *files("owl", 1, 2), *files("cat", 4, 5)}
    words = "--format", "keep", "--out", tmp_path / "typed.csv", "--drop", "Styles,backgrounds", "--keep", "marks"
    fieldmark("export", catalog.location, *words, "--drop", "suspects", "--pattern", "cat-3")
    assert read_csv(tmp_path / "typed.csv") == read_csv(tmp_path / "lists/keep.csv")


@pytest.mark.parametrize(
    "options", [{"drop": "logos"}, {"drop": "marks", "keep": "marks"}, {"max_drop": 50}, {"category": "cat"}]
)
def test_options_that_make_no_sense_are_refused(options, build, tmp_path):
    catalog = build()
    with pytest.raises(InputError, match="drop"):
        mining.export(catalog, "keep", tmp_path / "keep.csv", **options)


def test_verdicts_overrule_roles(build, dropped):
    catalog = build(EVERYTHING[3:], reviews=[("owl-1", "genuine"), ("cat-3", "shortcut")])
    assert dropped(catalog) == {"cat/4.png": "shortcut: <cat-3>"}


def test_a_style_or_a_background_that_is_judged_a_shortcut_is_dropped(build, dropped):
    judged = [each for each in EVERYTHING if each["role"] in ("style", "background")]
    catalog = build(judged, reviews=[(each["pattern_id"], "shortcut") for each in judged])
    assert dropped(catalog).keys() == {path for each in judged for path in each["paths"]}


def test_which_copies_are_kept(build, dropped):
    chain = [("cat/0.png", "cat/1.png"), ("cat/1.png", "cat/8.png")]
    harmless, unsettled, settled = ("dog/0.png", "dog/1.png"), ("dog/2.png", "owl/2.png"), ("dog/3.png", "owl/9.png")
    gone = dropped(build([], [*chain, harmless, unsettled, settled], [("owl/9.png", "dog")]))
    assert {path: reason.partition(":")[0] for path, reason in gone.items()} == {
        **dict.fromkeys(files("cat", 0, 1), "copy across splits"),
        **dict.fromkeys([*unsettled, "owl/9.png"], "copy across classes"),
    }


def test_most_of_a_class_is_never_dropped(build, dropped, tmp_path):
    everywhere = pattern("cat-1", [*files("cat", *range(8)), "dog/0.png"])
    catalog = build([everywhere, pattern("owl-1", files("owl", 0, 1, 2, 3)), pattern("owl-2", files("owl", 3, 4, 5))])
    assert dropped(catalog, progress=(notes := Notes())).keys() == set(files("owl", 0, 1, 2, 3))
    assert "Dropping cannot fix this mark: <cat-1>. In all, 8 of 10 images of cat" in notes.text
    assert "6 of 10 images of owl" in notes.text
    assert "dropping cannot fix" in read_csv(tmp_path / "lists/keep.csv")[0]["reason"]
    assert len(dropped(catalog, max_drop=0.9)) == 15


NAMES = ["007", "=1+1", "-1", "a|b", "hot", "dog", "hot dog", "tench, Tinca", "[x]", "TRUE", "Mar-1", "12", "名", "'=a"]


def test_labels_splits_and_groups_come_back_from_a_spreadsheet(build, tmp_path):
    changes = {path: {"categories": [name], "group": "=g"} for path, name in zip(PATHS, NAMES * 2, strict=False)}
    changes[PATHS[28]] = {"categories": ["a|b", "hot"], "uncertain": ["dog"]}
    changes[PATHS[29]] = {"categories": []}
    changes[PATHS[1]] |= {"status": "not an image"}
    labels = {path: change | {"split": "held_out" if path >= PATHS[16] else "fit"} for path, change in changes.items()}
    labels[PATHS[15]]["split"] = "fit"
    rows = read_csv(mining.export(catalog := build(images=labels), "keep", tmp_path / "keep.csv"))
    assert rows[1]["reason"] == "unreadable: not an image"
    assert not {"007", "TRUE", "Mar-1"} & {row["category"] for row in rows}
    with (tmp_path / "saved.csv").open("w", encoding="utf-16", newline="") as stream:
        writer = csv.writer(stream, delimiter=";")
        writer.writerow(["Reason", "Keep", "Group", "Split", "Category", "Path"])
        for row in rows:
            writer.writerow(reversed((row | {"keep": {"True": "WAHR", "False": "FALSCH"}[row["keep"]]}).values()))
    columns = ["categories", "uncertain", "split", "group"]
    expected = catalog.query("FROM images WHERE status = 'ok' ORDER BY path").select(columns).to_pylist()
    for name in "keep.csv", "saved.csv":
        images = read_collection(tmp_path / name).images
        assert images.select(columns).to_pylist() == expected
        assert all(images["annotated"].to_pylist())


@pytest.mark.parametrize(
    ("cell", "message"), [("maybe", "'maybe' for a.png"), ("", "nothing"), ("drop", "every image")]
)
def test_an_unclear_decision_is_refused(cell, message, tmp_path):
    (tmp_path / "keep.csv").write_text(f"path,category,split,group,keep,reason\na.png,x,,,{cell},")
    with pytest.raises(InputError, match=message):
        read_collection(tmp_path / "keep.csv")


def test_the_list_follows_moved_images_and_may_lie_among_them(build, photos, tmp_path):
    moved = shutil.copytree(photos, tmp_path / "moved")
    file = mining.export(build(EVERYTHING, root="/gone", source="/gone"), "keep", moved / "keep.csv", images=moved)
    kept = [path for path in PATHS if path not in MARKED]
    assert read_collection(file).images["path"].to_pylist() == kept
    assert read_collection(moved).images["path"].to_pylist() == PATHS
    assert read_collection(moved.rename(tmp_path / "again") / "keep.csv").images["path"].to_pylist() == kept


def test_the_report_opens_with_every_finding_and_all_its_files(build, tmp_path):
    copies = [("dog/0.png", "dog/9.png"), ("dog/1.png", "owl/1.png"), ("cat/2.png", "cat/3.png")]
    index = mining.write_report(build(EVERYTHING, copies, [("cat/5.png", "owl")]), tmp_path / "report")
    page = BeautifulSoup(index.read_text(encoding="utf-8"), "html.parser")
    assert page.section["class"] == ["audit"]
    assert "2.5% of an image's side" in page.select_one(".checks").text
    shown = []
    for card in page.select(".findings > li"):
        listed = {row["path"] for row in read_csv(index.parent / card.select_one("[download]")["href"])}
        assert {picture["alt"] for picture in card.select(".tile img")} == listed
        shown.append((card.find_parent("section")["data-kind"], card.h3.text, listed, bool(card.select(".box"))))
    assert shown == [
        ("mark", "4 of 20 images of cat and dog", MARKED - {"owl/0.png"}, True),
        ("mark", "1 of 10 images of owl", {"owl/0.png"}, True),
        ("style", "2 of 10 images of dog", set(files("dog", 3, 4)), False),
        ("background", "2 of 10 images of owl", set(files("owl", 1, 2)), True),
        ("copy across splits", "2 of 30 images", set(copies[0]), False),
        ("copy across classes", "2 of 30 images", set(copies[1]), False),
        ("doubtful label", "1 of 30 images", {"cat/5.png"}, False),
    ]
    assert "<owl-1>" in page.text
    assert page.text.count("Too few, or too evenly spread") == 1
    for tag in page.select("[href], [src]"):
        target = (tag.get("href") or tag["src"]).partition("?")[0]
        assert target.startswith("data:") or (page.find(id=target[1:]) or (index.parent / target).is_file())


def test_clean_is_told_from_not_looked_for(build, capsys):
    print_summary(build(audit=None))
    assert capsys.readouterr().out.count("not looked for") == 6
    print_summary(build(audit=LOOKED_FOR, run_id="later", categories=["cat", "dog"]))
    said = capsys.readouterr().out
    assert said.count("none found") == 6
    assert "colour cast, blur" in said
    assert "styles and backgrounds: owl." in said
    print_summary(build(EVERYTHING, run_id="last"))
    assert "4 of 20 images of cat and dog, and 1 of 10 others: <cat-1>." in capsys.readouterr().out


def test_a_style_has_no_box(build, tmp_path):
    catalog = build([EVERYTHING[0], EVERYTHING[4]])
    coco = json.loads(mining.export(catalog, "coco", tmp_path / "coco.json").read_text())
    assert {box["pattern_id"] for box in coco["annotations"]} == {"cat-1"}
    assert [folder.name for folder in mining.export(catalog, "crops", tmp_path / "crops").glob("*/*")] == ["cat-1"]
    assert {row["pattern_id"] for row in read_csv(mining.export(catalog, "csv", tmp_path / "all.csv"))} > {"cat-1"}
    for key, is_boxed in ("cat-1", True), ("dog-2", False):
        sheet = np.array(Image.open(mining.write_sheet(catalog, key, tmp_path / "sheet.png")))
        assert (sheet == colour(0)).all(axis=2).any() == is_boxed
