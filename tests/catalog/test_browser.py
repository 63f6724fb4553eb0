"""The report in Chromium, from `mine` to the page: as files and served, with the back/forward cache on and off."""

import csv
import shutil
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

import mining
from benchmarks.scale import draw
from mining.catalog import schema
from mining.report import gallery, site

pytestmark = pytest.mark.long

BREWER, REDWING, SCRIPT, FORMULA = "09.Brewer_Blackbird", "10.Red_winged", "<img src=x onerror=hacked=1>", "=1+1 &é#"
EAR, TAIL = (0, 0, 50, 50), (200, 40, 50, 50)
READY = "main:not([aria-busy])"
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def small(tiny, tmp_path_factory):
    """Every method on four categories with awkward names. One pattern is a shortcut, and one file is broken."""
    home = tmp_path_factory.mktemp("small")
    draw(home / "images", categories=4, images=40)
    for folder, name in zip(sorted((home / "images").iterdir()), (BREWER, REDWING, SCRIPT, FORMULA), strict=True):
        folder.rename(folder.with_name(name))
    (home / "images" / BREWER / "<b>broken.jpg").write_text("no picture")
    config = {"selection": {"most_patterns": 3, "most_backgrounds": 1}, "audit": {"overlays": False, "styles": False}}
    catalog = mining.mine(home / "images", home / "my catalog", method="all", config=config, **tiny)
    flagged = catalog.patterns(REDWING, "vigmm-parm", unconfirmed=True)["pattern_id"][-1].as_py()
    catalog = mining.review(catalog, flagged, verdict="shortcut")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(site, "_MOST_MASKS", 1)
        report = mining.write_report(catalog, home / "report", unconfirmed=True).parent
    best = catalog.patterns(BREWER, "vigmm-parm", top=1).to_pylist()[0]
    return SimpleNamespace(home=home, catalog=catalog, report=report, best=best)


@pytest.fixture(scope="module")
def served(small):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=small.report)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def browsers():
    """`browsers(True)` has the back/forward cache."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs Chromium on the PATH: `apt-get install chromium`")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launch = partial(playwright.chromium.launch, executable_path=program)
        yield cache(lambda caching: launch(ignore_default_args=["--disable-back-forward-cache"] * caching))


class Visitor:
    """A tab in which an error, or a request for anything but the report, fails the test."""

    def __init__(self, context, base):
        self.base, self.faults, self.page = base, [], context.new_page()
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("request", lambda sent: sent.url.startswith((base, "data:", "blob:")) or self.faults.append(sent))
        self.page.on("requestfailed", lambda sent: "ABORTED" in sent.failure or self.faults.append(sent.url))

    def open(self, **subject):
        self.page.goto(f"{self.base}/{f'page.html?{urlencode(subject)}' if subject else 'index.html'}")
        self.page.wait_for_selector(READY)
        return self.page

    def follow(self, selector):
        with self.page.expect_navigation():
            self.page.locator(selector).first.click()
        self.page.wait_for_selector(READY)

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def download(self, action):
        with self.page.expect_download() as started:
            action()
        return started.value.path()


@pytest.fixture
def visit(browsers):
    visitors = []

    def start(report, caching=False, **options):
        context = browsers(caching).new_context(**options)
        visitors.append(Visitor(context, report if isinstance(report, str) else report.as_uri()))
        return visitors[-1]

    yield start
    for visitor in visitors:
        visitor.page.context.close()
        assert not visitor.faults


def read_csv(file):
    return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))


def test_the_overview_is_searched_as_people_type_and_shows_each_methods_own_figures(visit, small):
    visitor = visit(small.report)
    page = visitor.open()
    assert str(small.home / "images") in page.inner_text("#runs")
    assert '"image_size": 32' in page.text_content("#runs")
    assert "<b>broken.jpg" in page.inner_text("#skipped")
    page.keyboard.type("/Brewer's Blackbird")
    assert visitor.texts(".cards h2") == [BREWER]
    for query, expected in ("brewers", [BREWER]), ("redwinged", [REDWING]), ("9", [BREWER]), ("1 É", [FORMULA]):
        page.fill("#search", query)
        assert visitor.texts(".cards h2") == expected
    page.fill("#search", "heron")
    assert "No categories match" in page.inner_text(".empty")

    page.fill("#search", "brewer")
    for method in "grima", "vigmm-parm":
        page.select_option("#method", method)
        [best] = small.catalog.patterns(BREWER, method, 1, unconfirmed=True).to_pylist()
        paths = small.catalog.occurrences(best["pattern_id"])["path"].to_pylist()
        card = page.inner_text(".cards li")
        assert method in card
        assert f"In {sum(path.startswith(BREWER) for path in paths)} of 40 images" in card
        assert f"Held-out estimate {best['frequency']:.0%}" in card


def test_a_category_has_a_row_for_each_thing_and_reaches_every_pattern(visit, small):
    visitor, patterns = visit(small.report), small.catalog.patterns(BREWER, unconfirmed=True).to_pylist()
    page = visitor.open(category=BREWER)
    rows = page.eval_on_selector_all(
        ".rows > li", "rows => rows.map(row => [...row.querySelectorAll('h2 a, .also a')].map(a => a.search.slice(9)))"
    )
    assert sorted(key for row in rows for key in row) == sorted(pattern["pattern_id"] for pattern in patterns)
    methods = {pattern["pattern_id"]: pattern["method"] for pattern in patterns}
    assert len({methods[key] for key in rows[0]}) > 1
    assert visitor.texts("#method option") == ["All", "grima", "patternnet", "vigmm-parm"]
    page.fill("#search", "grid 1")
    assert {name[:6] for name in visitor.texts(".rows h2 a")} == {"Grid 1"}
    assert page.locator(".grid figcaption").first.is_visible()
    assert page.locator(".grid rect").count() > 1

    titles = set()
    for method in "patternnet", "vigmm-parm":
        visitor.open(pattern=small.catalog.patterns(BREWER, method, 1, unconfirmed=True)["pattern_id"][0].as_py())
        titles.add(page.title())
        assert page.locator("h2", has_text="Gradient masks").count() == page.locator(".mask").count()
    assert len(titles) == 2


def test_the_aligned_parts_have_headings_and_follow_the_view(visit, mined, tmp_path):
    visitor = visit(mining.write_report(mined("upm"), tmp_path).parent)
    page = visitor.open(all="")
    parts = len(mined("upm").patterns()) - 1
    assert visitor.texts(".aligned h3 a") == ["Object", *(f"Part {number + 1}" for number in range(parts))]
    row = page.locator(".aligned").nth(1)
    assert len(set(row.locator("a.tile").evaluate_all("tiles => tiles.map(tile => tile.title)"))) == 1
    assert not row.locator(".heat").first.is_visible()
    page.click(".views >> text=Heat map")
    assert row.locator(".heat").first.is_visible()
    assert page.locator(".scale").is_visible()


def test_a_pattern_has_all_its_files_and_its_example_opens_on_its_box(visit, small):
    visitor, key = visit(small.report), small.best["pattern_id"]
    page, stored = visitor.open(pattern=key), small.catalog.occurrences(key).to_pylist()
    page.click("#files summary")
    files = read_csv(visitor.download(partial(page.click, "#files button")))
    assert sorted(row["path"].removeprefix("'") for row in files) == sorted(row["path"] for row in stored)
    assert len(visitor.texts("#files tbody tr")) == len(stored)
    assert f"fieldmark export '{small.catalog.location}' --format csv" in page.inner_text("#files")

    def assert_drawn_as_stored(box, picture):
        [found] = [row for row in stored if row["path"] == picture.get_attribute("alt")]
        box, picture = box.bounding_box(), picture.bounding_box()
        drawn = [box["x"] - picture["x"], box["y"] - picture["y"], box["width"], box["height"]]
        zoom = picture["width"] / 32
        assert drawn == pytest.approx([found[name] * zoom for name in ("x", "y", "width", "height")], abs=2)

    for view in "Crop", "Box":
        page.click(f".views >> text={view}")
        assert_drawn_as_stored(page.locator(".tile .box").first, page.locator(".tile img").first)
    path = page.locator("a.tile").first.get_attribute("title")
    visitor.follow("a.tile")
    page.mouse.move(0, 0)
    assert_drawn_as_stored(page.locator(".photo .lit .box").first, page.locator(".photo img"))
    page.check("#every-box")
    found = len(small.catalog.occurrences(image=path))
    assert page.locator(".legend li").count() == page.locator(".boxes > div").count() == found


@pytest.mark.parametrize("caching", [False, True])
@pytest.mark.parametrize("is_served", [False, True])
def test_back_returns_to_the_page_as_it_was(is_served, caching, visit, small, served):
    visitor = visit(served if is_served else small.report, caching, viewport={"width": 1100, "height": 400})
    page = visitor.open(category=BREWER)

    def back(selector):
        page.evaluate("setTimeout(() => history.back(), 50)")
        page.wait_for_function("selector => document.querySelector(selector)", arg=f"{READY} {selector}", polling=20)

    place = "[scrollY, [...document.querySelectorAll('.rows h2 a')].map(link => link.search)]"
    page.click(".views >> text=Box")
    page.select_option("#sort", "locality")
    page.locator(".rows h2 a").last.scroll_into_view_if_needed()
    before = page.evaluate(f"window.wasHere = true, {place}")
    visitor.follow(".rows > li:last-child h2 a")
    page.click(".views >> text=Heat map")
    back(".rows")
    assert before[0] > 0
    assert page.evaluate(place) == before
    shown = "[document.querySelector('[name=view]:checked').value, document.body.dataset.view]"
    page.wait_for_function(f"{shown}.every(view => view === 'heat')", polling=20)
    assert page.evaluate("!!window.wasHere") == (is_served and caching)  # Chromium caches no file
    visitor = Visitor(page.context, visitor.base)
    page = visitor.open(category=REDWING)
    assert page.evaluate(shown) == ["heat", "heat"]

    visitor.open(pattern=small.best["pattern_id"]).click("#files summary")
    visitor.follow("#files td a")
    back("#files details[open] td")


def test_reviews_go_from_the_keyboard_into_the_catalog(visit, small, tmp_path):
    visitor, name = visit(small.report), '=<b>"wing", bar é'
    page = visitor.open(category=BREWER)
    page.select_option("#method", "vigmm-parm")
    page.locator("#method").blur()
    page.keyboard.type(f"jn{name}\nxg")
    assert visitor.texts(".rows h2 a")[0] == name
    with page.expect_navigation():
        page.keyboard.press("]")
    page.wait_for_selector(READY)
    page.select_option("#method", "vigmm-parm")
    page.locator("[value=shortcut][aria-pressed=true]").click()
    page.keyboard.press("k")

    file = visitor.download(partial(page.keyboard.press, "d"))
    catalog = mining.review(mining.merge([small.catalog], tmp_path / "catalog"), from_file=file)
    assert catalog.pattern(small.best["pattern_id"])["name"] == name
    assert not catalog.query("FROM patterns WHERE verdict = 'shortcut'")
    assert set(catalog.query("SELECT verdict FROM patterns WHERE name = ?", [name])[0].to_pylist()) == {"genuine"}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(site, "_MOST_MASKS", 0)
        again = Visitor(page.context, mining.write_report(catalog, tmp_path / "report").parent.as_uri())
    assert not again.open(pattern=small.best["pattern_id"]).locator("#drafts").is_visible()
    assert again.texts("h1") == [f"{name} of {BREWER}"]


@pytest.mark.parametrize("name", [SCRIPT, FORMULA])
def test_odd_names_stay_text_and_everything_works_on_a_phone(name, visit, small):
    visitor = visit(small.report, **PHONE)
    page = visitor.open()
    assert page.locator(".findings a.tile").count() > 0
    page.fill("#search", name)
    for link in ".cards a", ".rows h2 a", "a.tile", None:
        assert name in page.text_content("main")
        assert page.evaluate("[window.hacked, document.documentElement.scrollWidth]") == [None, 360]
        if link:
            visitor.follow(link)
    row = page.locator(".legend li").nth(1)
    row.locator("button").tap()
    assert page.locator(".photo .lit").get_attribute("data-pattern") == row.get_attribute("data-pattern")
    assert "lit" in row.get_attribute("class")


def test_a_large_report_has_few_files_and_cuts_no_list(visit, shelf, monkeypatch):
    """Sixty categories, in all of which one pattern fires, with the limits on files brought down to match."""
    monkeypatch.setattr(gallery, "MOST_FILES", 2)
    monkeypatch.setattr("mining.report.records._MOST_CATEGORY_FILES", 4)
    monkeypatch.setattr("mining.report.exhibits._MOST_DOWNLOADS", 3)
    labels = {path: path.split("/")[0] for path in shelf.paths} | {f"c{n}/0.jpg": f"c{n}" for n in range(58)}
    boxes = {("cat-1", path): [EAR, TAIL] for path in labels}
    boxes |= {(f"c{n}-1", f"c{n}/0.jpg"): [EAR] for n in range(58)}
    patterns = shelf.add_run("run", 1, boxes, labels=labels, to=shelf.home / "plain").patterns().to_pylist()
    marks = [row | {"role": "mark", "likely_shortcut": True} for row in patterns]
    catalog = shelf.add_run("run", 1, boxes, labels=labels, tables={schema.PATTERNS_FILE: (schema.PATTERNS, marks)})
    report = mining.write_report(catalog, shelf.home / "report").parent
    assert len([*report.glob("data/*"), *report.glob("findings/*")]) < 24
    assert len({row["finding"] for file in report.glob("findings/*") for row in read_csv(file)}) == 59

    visitor = visit(report)
    page = visitor.open()
    page.click("text=Show 12 more")
    page.wait_for_selector(".cards > li:last-child h2")
    assert len(set(visitor.texts(".cards h2"))) == 60
    findings = visitor.texts(".findings h3")
    page.click("text=Show the other 55")
    for number in 2, 3:
        visitor.follow(f"a[href^=findings-][href$='-{number}.html']")
        findings += visitor.texts(".findings h3")
    assert len(set(findings)) == 59

    visitor.open(pattern="cat-1")
    for _ in range(2):
        page.click("#elsewhere button")
    assert len(visitor.texts("#elsewhere tbody tr")) == 59
    page.click("#files summary")
    page.wait_for_selector("#files td")
    assert len(visitor.texts("#files tbody tr")) == len(labels)
    visitor.follow("a.tile:has(img)")
    page.wait_for_function("document.querySelector('.photo img').naturalWidth === 300")
    assert page.locator(".photo .box").count() == 2
    assert visitor.open(pattern="gone").inner_text("h1") == "Not in this report"
