from urllib.request import urlopen

import numpy as np
import pyarrow as pa
import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import mining
from mining import InputError
from mining.catalog.schema import EXAMPLES
from mining.geometry.coverage import coverage
from mining.io.digests import digest
from mining.pipeline.examples import choose_examples
from mining.report.drawing import colour


def read_page(file):
    return BeautifulSoup(file.read_text(encoding="utf-8"), "html.parser")


@pytest.fixture(scope="module")
def report(two_methods, tmp_path_factory):
    return mining.write_report(two_methods, tmp_path_factory.mktemp("report")).parent


def test_heat_maps_peak_inside_their_boxes(mined):
    examples = mined().query(
        "SELECT heat, [x / i.width, y / i.height, (x + e.width) / i.width, (y + e.height) / i.height] AS box "
        "FROM examples e JOIN images i USING (image_id) WHERE role <> 'elsewhere' AND heat IS NOT NULL"
    )
    assert len(examples) >= 36
    for example in examples.to_pylist():
        heat = np.array(example["heat"])
        assert heat[coverage(np.array([example["box"]]), *heat.shape) > 0].max() == 255


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 4), st.booleans(), st.booleans()), max_size=80))
def test_examples_do_not_depend_on_how_the_images_were_divided(draws):
    rows = [
        {"pattern_id": pattern, "image_id": digest(number), "score": score, "role": "typical" if own else "elsewhere"}
        for number, (pattern, score, own, _) in enumerate(draws)
    ]
    table, first = pa.Table.from_pylist(rows, EXAMPLES), np.array([draw[3] for draw in draws], bool)
    parts = [choose_examples(table.filter(part)) for part in (first, ~first)]
    assert choose_examples(pa.concat_tables(parts)) == choose_examples(table)


@given(st.lists(st.tuples(*[st.integers(0, 6)] * 4), min_size=1, max_size=5))
def test_coverage_counts_pixels(boxes):
    pixels = np.zeros((12, 12))
    for x, y, width, height in boxes:
        pixels[y : y + height, x : x + width] += 1
    corners = np.array([(x, y, x + width, y + height) for x, y, width, height in boxes]) / 12
    np.testing.assert_allclose(coverage(corners, 3, 4), pixels.reshape(3, 4, 4, 3).mean(axis=(1, 3)), atol=1e-9)


def test_a_report_never_replaces_other_files(mined, tmp_path):
    (tmp_path / "index.html").write_text("my site")
    with pytest.raises(InputError, match="holds other files"):
        mining.write_report(mined(), tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["my site"]


def test_a_sheet_shows_the_boxes_and_replaces_only_a_sheet(mined, tmp_path, fieldmark, mark_on):
    key = mark_on(mined(), "checkered")["pattern_id"]
    for count in 12, 3:
        fieldmark("show", mined().location, key, "--out", tmp_path / "sheet.png", "--count", count)
    boxed_columns = (np.array(Image.open(tmp_path / "sheet.png")) == colour(0)).all(axis=2).any(axis=0)
    assert np.count_nonzero(np.diff(boxed_columns.astype(int)) == 1) >= 3
    assert not boxed_columns[len(boxed_columns) // 2 :].any()
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.png")
    with pytest.raises(InputError, match="holds something else"):
        mining.write_sheet(mined(), key, tmp_path / "photo.png")


def test_shortcuts_are_on_the_overview_with_a_map_of_their_places(report, two_methods):
    flagged = {row["pattern_id"]: row for row in two_methods.patterns().to_pylist() if row["likely_shortcut"]}
    cards = read_page(report / "index.html").select(".findings > li")
    linked = [[link["href"].partition("=")[2] for link in card.select("a[href*='?pattern=']")] for card in cards]
    assert {key for keys in linked for key in keys} >= flagged.keys() != set()
    entries = {keys[0]: card for keys, card in zip(linked, cards, strict=True) if card.select(".places")}
    for key in entries.keys() & flagged.keys():
        entry = entries[key]
        places = np.array(Image.open(urlopen(entry.select_one(".places img")["src"])).convert("RGBA"))[..., 3] > 0
        centres = two_methods.query(
            "SELECT (y + o.height / 2) / i.height, (x + o.width / 2) / i.width "
            "FROM occurrences o JOIN images i USING (image_id) WHERE pattern_id = ? AND ? IN categories",
            [flagged[key]["pattern_id"], flagged[key]["category"]],
        )
        assert places[tuple((np.array(centres.columns) * len(places)).astype(int))].all()
        assert places.mean() < 0.8


def test_the_figures_come_as_a_spreadsheet(report, two_methods, fieldmark):
    assert (report / "patterns.csv").read_text(encoding="utf-8") == fieldmark("patterns", two_methods.location, "--csv")
