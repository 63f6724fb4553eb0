import shutil
from pathlib import Path
from urllib.parse import unquote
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


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A page on which an error, or a request for anything but a file, fails the test."""
    context, faults = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("requestfailed", lambda request: "ABORTED" in request.failure or faults.append(request.url))
    yield page
    context.close()
    assert not faults


def test_every_link_and_picture_is_in_the_folder(report, two_methods):
    shown = two_methods.query("FROM patterns WHERE confirmed OR kind = 'overlay'")
    assert len(list(report.glob("patterns/*"))) == len(shown)
    for file in report.rglob("*.html"):
        for tag in read_page(file).select("[href], [src]"):
            target = tag.get("href") or tag["src"]
            assert target.startswith(("data:", "#")) or (file.parent / unquote(target)).is_file()


def test_a_pattern_page_lists_its_files_and_shows_held_out_examples(report, two_methods, mark_on):
    pattern = mark_on(two_methods, "eyespot")
    page = read_page(report / f"patterns/{digest(pattern['pattern_id'])}.html")
    paths = two_methods.occurrences(pattern=pattern["pattern_id"])["path"].to_pylist()
    own = [path for path in paths if path.startswith("eyespot/")]
    assert sorted(row.td.text for row in page.select("details tr")[1:]) == sorted(own)
    held_out = set(two_methods.query("SELECT path FROM images WHERE split = 'held_out'")[0].to_pylist())
    shown = [tile["title"] for tile in page.select("a.tile")]
    assert shown[:6] == [path for path in own if path in held_out][:6]
    assert len(set(shown)) >= 12
    assert set(shown) <= held_out


def test_heat_maps_peak_inside_their_boxes(mined):
    examples = mined().query(
        "SELECT heat, [x / i.width, y / i.height, (x + e.width) / i.width, (y + e.height) / i.height] AS box "
        "FROM examples e JOIN images i USING (image_id) WHERE role <> 'elsewhere'"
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


def test_objects_come_with_support_maps_and_aligned_parts(report, two_methods):
    rows = read_page(report / f"categories/{digest(None)}.html").select(".aligned")
    assert len(rows) == 12
    for row in rows:
        assert len(row.select("[data-view]")) == len(two_methods.patterns(method="upm"))
        assert row.select("[data-view=heat] img.heat")
        assert len({tile["title"] for tile in row.select("a.tile")}) == 1


def test_a_grid_is_drawn_with_its_cells(mined, tmp_path):
    catalog = mined("grima")
    mining.write_report(catalog, tmp_path)
    first = catalog.query("SELECT pattern_id, json_array_length(details, 'cells') FROM patterns WHERE confirmed")
    for key, cells in zip(*first[:5].to_pydict().values(), strict=True):
        assert len(read_page(tmp_path / f"patterns/{digest(key)}.html").select(".grid rect")) == cells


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


def test_search_filter_and_sort(page, report, two_methods):
    page.goto((report / "index.html").as_uri())
    names = page.locator(".cards > li:visible h2")
    page.keyboard.press("/")
    page.keyboard.type("EYE")
    assert names.all_text_contents() == ["eyespot"]
    page.fill("#search", "")
    page.select_option("#method", "upm")
    assert names.all_text_contents() == ["Whole collection"]
    page.select_option("#method", "vigmm-parm")
    page.select_option("#sort", "patterns")
    counts = [len(two_methods.patterns(name)) for name in names.all_text_contents()]
    assert len(counts) == 3
    assert counts == sorted(counts, reverse=True)


def test_the_keyboard_reaches_a_category_and_its_views(page, report):
    page.goto((report / "index.html").as_uri())
    page.keyboard.type("/starred")
    for _ in range(3):
        page.keyboard.press("Tab")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.inner_text("h1") == "starred"
    assert not page.locator(".heat").first.is_visible()
    page.keyboard.press("/")
    for key in "Tab", "Tab", "Tab", "ArrowRight", "ArrowRight":
        page.keyboard.press(key)
    assert page.locator(".heat").first.is_visible()


@pytest.mark.parametrize("view", ["Crop", "Box"])
def test_a_box_is_drawn_where_the_catalog_says(view, page, report, two_methods, aquarium, mark_on):
    key = mark_on(two_methods, "eyespot")["pattern_id"]
    page.goto((report / f"patterns/{digest(key)}.html").as_uri())
    page.click(f".views >> text={view}")
    tile = page.locator("a.tile").first
    (stored,) = two_methods.occurrences(key, tile.get_attribute("title")).to_pylist()
    window, picture, box = (
        part.bounding_box() for part in (tile, tile.locator("img").first, tile.locator(".box:not(.further)"))
    )
    zoom = picture["width"] / Image.open(aquarium.folder / stored["path"]).width
    drawn = [box["x"] - picture["x"], box["y"] - picture["y"], box["width"], box["height"]]
    assert drawn == pytest.approx([stored[name] * zoom for name in ("x", "y", "width", "height")], abs=2)
    assert -1 <= box["x"] - window["x"] <= window["width"] - box["width"] + 1
    assert (picture["width"] > window["width"] + 1) == (view == "Crop")


def test_an_image_draws_a_few_boxes_and_the_others_on_request(page, two_methods, mined, tmp_path):
    report = mining.write_report(
        mining.merge([two_methods, mined("grima")], tmp_path / "all"), tmp_path / "report"
    ).parent
    crowded = max(report.glob("images/*.html"), key=lambda file: file.stat().st_size)
    page.goto(crowded.as_uri())
    listed, drawn = page.locator(".legend [data-pattern]"), page.locator(".photo .box:not(.further):visible")
    at_first = drawn.count()
    assert 0 < at_first < listed.count()
    listed.last.locator("a").focus()
    assert drawn.count() == at_first + 1
    page.check("#every-box")
    assert drawn.count() == listed.count()


def test_shortcuts_are_on_the_overview_with_a_map_of_their_places(report, two_methods):
    flagged = {digest(row["pattern_id"]): row for row in two_methods.patterns().to_pylist() if row["likely_shortcut"]}
    cards = read_page(report / "index.html").select(".findings > li")
    linked = [[Path(link["href"]).stem for link in card.select("a[href^=patterns]")] for card in cards]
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


def test_odd_names_stay_text_and_fit_a_narrow_screen(page, odd, tmp_path):
    index = mining.write_report(odd.catalog, tmp_path / "report")
    assert [entry.name for entry in tmp_path.iterdir()] == ["report"]
    page.set_viewport_size({"width": 360, "height": 700})
    for number, name in enumerate(odd.names):
        page.goto(index.as_uri())
        assert "<b>broken.jpg" in page.inner_text("#skipped")
        for link in f".cards a >> nth={number}", ".rows h2 a", "a.tile", ".brand":
            assert name in page.text_content("main")
            assert page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, 360]
            with page.expect_navigation():
                page.click(link)
