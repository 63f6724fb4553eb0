import json

import pytest

import mining
from mining import InputError
from mining.catalog import schema
from mining.catalog.reviews import add_reviews

EAR, TAIL = (0, 0, 50, 50), (200, 40, 50, 50)
CATS = [f"cat/{number}.jpg" for number in range(3)]


def opinions(catalog):
    rows = catalog.query("SELECT pattern_id, name, verdict FROM patterns WHERE coalesce(name, verdict) IS NOT NULL")
    return {row["pattern_id"]: (row["name"], row["verdict"]) for row in rows.to_pylist()}


def placed(patterns):
    return {(key, path): [box] for key, (box, paths) in patterns.items() for path in paths}


def test_a_review_is_recorded_corrected_and_cleared(shelf, one_run, fieldmark):
    fieldmark("review", shelf.location, "CAT", "--name", " =ear ", "--verdict", "Noise")
    assert opinions(shelf.open()) == {"cat-1": ("=ear", "noise")}
    assert opinions(mining.review(one_run, "cat-1", verdict="genuine")) == {"cat-1": ("=ear", "genuine")}
    fieldmark("review", shelf.location, "cat-1", "--name", "")
    assert opinions(shelf.open()) == {"cat-1": (None, "genuine")}


def test_a_correction_wins_over_a_clock_that_is_ahead(shelf, one_run):
    add_reviews(one_run.location, [{"pattern_id": "cat-1", "name": "early"}], shelf.day(1).replace(year=2200))
    assert opinions(mining.review(one_run, "cat-1", name="late")) == {"cat-1": ("late", None)}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('pattern_id,name,verdict\ncat-1,"\'=é, ear",genuine\ndog-1,(none),\n', "utf-8"),
        ("Verdict;Pattern ID;f1;Name\r\nGenuine ;cat;0,5;'=é, ear\r\n;dog-1;1;(none)\r\n;;;\r\n", "cp1252"),
        ("\npattern\tname\tverdict\ncat-1\t=é, ear\tgenuine\ndog-1\t(None)\nowl\t\t\n", "utf-16"),
        ('pattern_id,name,verdict\rcat-1,"=é, ear",genuine\rdog-1,(none),\r', "utf-8-sig"),
    ],
)
def test_a_file_is_read_however_it_was_saved(text, encoding, shelf, one_run, fieldmark):
    mining.review(one_run, "dog-1", name="old", verdict="shortcut")
    (shelf.home / "reviews.csv").write_bytes(text.encode(encoding))
    fieldmark("review", shelf.location, "--from", shelf.home / "reviews.csv")
    assert opinions(shelf.open()) == {"cat-1": ("=é, ear", "genuine"), "dog-1": (None, "shortcut")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pattern_id,name\ncat-1,ear\nowl-1,beak\n", "line 3: No pattern has the id 'owl-1'"),
        ("pattern_id,verdict\ncat-1,good\n", "line 2: Unknown verdict 'good'"),
        ("pattern_id,name\n,ear\n", "line 2: The pattern's id is empty"),
        ("path,name\ncat-1,ear\n", "with the columns"),
        ("", "with the columns"),
    ],
)
def test_a_faulty_file_records_nothing(text, message, shelf, one_run):
    (shelf.home / "reviews.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        mining.review(one_run, from_file=shelf.home / "reviews.csv")
    assert not shelf.open().review_files


def test_reviews_carry_over_to_the_same_pattern_of_a_later_run(shelf):
    shelf.add_run("old", 1, placed({"cat-1": (EAR, CATS), "cat-2": (TAIL, CATS[:1]), "dog-1": (EAR, ["dog/0.jpg"])}))
    for key in "cat-1", "cat-2", "dog-1":
        mining.review(shelf.location, key, name=f"was {key}", verdict="noise")
    later = {"cat-tail": (TAIL, CATS), "cat-some": (EAR, CATS[:2]), "cat-ear": ((3, 3, 50, 50), CATS)}
    catalog = shelf.add_run("new", 2, placed(later | {"dog-tail": (TAIL, ["dog/0.jpg"])}))
    assert opinions(catalog) == {"cat-ear": ("was cat-1", "noise")}

    mining.review(catalog, "cat-ear", verdict="genuine")
    with pytest.warns(mining.catalog.SupersededWarning):
        catalog = mining.review(catalog, "cat-1", name="ear", verdict="shortcut")
    assert opinions(catalog) == {"cat-ear": ("ear", "genuine")}


def test_images_that_only_one_run_has_do_not_stop_a_review_from_carrying_over(shelf):
    shelf.add_run("old", 1, placed({"cat-1": (EAR, CATS[:1])}), labels={CATS[0]: "cat"})
    mining.review(shelf.location, "cat-1", name="ear")
    assert opinions(shelf.add_run("new", 2, placed({"cat-2": (EAR, CATS)}))) == {"cat-2": ("ear", None)}


def test_a_verdict_on_a_style_holds_for_that_style_in_every_methods_run(shelf):
    for method in "ab":
        styles = [
            {"pattern_id": f"cat-{method}{measure}", "run_id": method, "method": method, "category": "cat"}
            | {"kind": "style", "details": f'{{"measure": "{measure}"}}'}
            for measure in ("dark", "grey")
        ]
        boxes = placed({style["pattern_id"]: ((0, 0, 300, 100), CATS) for style in styles})
        shelf.add_run(method, 1, boxes, method=method, tables={schema.PATTERNS_FILE: (schema.PATTERNS, styles)})
    assert opinions(mining.review(shelf.location, "cat-agrey", verdict="genuine")).keys() == {"cat-agrey", "cat-bgrey"}


def test_noise_can_be_passed_over_before_the_best_are_taken(shelf):
    shelf.add_run("run", 1, placed({"cat-1": (EAR, CATS), "cat-2": (TAIL, CATS)}))
    catalog = mining.review(shelf.location, "cat-1", verdict="noise")
    chosen = catalog.patterns(top=1), catalog.patterns(top=1, noise=False), catalog.patterns(ids="cat-1", noise=False)
    assert [table["pattern_id"].to_pylist() for table in chosen] == [["cat-1"], ["cat-2"], ["cat-1"]]


def test_exports_leave_out_noise_and_have_the_names(shelf, one_run):
    mining.review(one_run, "cat-1", verdict="noise")
    catalog = mining.review(one_run, "dog-1", name="=tail")
    [box] = json.loads(mining.export(catalog, "coco", shelf.home / "boxes.json").read_text())["annotations"]
    assert (box["pattern_id"], box["pattern_name"]) == ("dog-1", "=tail")
    [_, row] = mining.export(catalog, "csv", shelf.home / "boxes.csv").read_text().splitlines()
    assert ",'=tail," in row
