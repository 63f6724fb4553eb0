"""`update` against `match`, against counting by hand, and against what was planted."""

import json
import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from scipy import sparse, stats
from typer.testing import CliRunner

import mining
from mining import InputError
from mining.collection import read_collection
from mining.demo.marks import mark_image
from mining.execution.engine import LocalEngine
from mining.features.embedder import Embedder
from mining.targets import Target
from mining.updating import job, rescanning
from mining.updating.drift import find_drift
from ray_jobs.cli import app

pytestmark = pytest.mark.long

STORED = Path(__file__).parents[1] / "catalog/stored"
COLOURS = {"blue": (20, 40, 250), "green": (20, 230, 40), "red": (250, 30, 20)}


def draw(folder, category, number, *, spot=True, logo=False, grey=False):
    """Blotches, with a spot in the category's colour."""
    random = np.random.default_rng([list(COLOURS).index(category), number])
    layers = (Image.fromarray(random.integers(40, 216, (side, side), np.uint8)) for side in (6, 20))
    photo = Image.blend(*(layer.resize((128, 128), Image.Resampling.BICUBIC) for layer in layers), 0.35)
    photo = ImageOps.colorize(photo, *map(tuple, (random.integers(0, 60, 3) + np.array([[0], [190]])).tolist()))
    if spot:
        x, y, width, height = *random.integers(10, 50, 2).tolist(), *random.integers(26, 40, 2).tolist()
        photo.paste(COLOURS[category], (x, y, x + width, y + height))
    if logo:
        photo.paste(mark := mark_image("watermark").resize((28, 28)), (96, 96), mark)
    (folder / category).mkdir(parents=True, exist_ok=True)
    (ImageOps.grayscale(photo) if grey else photo).save(folder / category / f"{number:03}.jpg", quality=90)
    return f"{category}/{number:03}.jpg"


@pytest.fixture(scope="module")
def original(tiny, tmp_path_factory):
    """A third of "red" has a logo, and half of "green" is grey."""
    home = tmp_path_factory.mktemp("original")
    for category in COLOURS:
        for number in range(36):
            logo, grey = category == "red" and number < 12, category == "green" and number % 2
            draw(home / "photos", category, number, logo=logo, grey=grey)
    return mining.mine(home / "photos", home / "catalog", **tiny), home / "photos"


def moved_copy(original, home):
    catalog, photos = original
    shutil.copytree(catalog.location.path, home / "catalog")
    return SimpleNamespace(photos=shutil.copytree(photos, home / "elsewhere"), location=home / "catalog", old=catalog)


@pytest.fixture
def desk(original, tmp_path):
    return moved_copy(original, tmp_path)


def paths(catalog, condition):
    return catalog.query(f"SELECT path FROM images WHERE {condition} ORDER BY path")[0].to_pylist()


@pytest.fixture(scope="module")
def updated(original, tmp_path_factory):
    """After every kind of change at once, in a source that has moved."""
    desk = moved_copy(original, tmp_path_factory.mktemp("updated"))
    photos, fit = desk.photos, paths(desk.old, "split = 'fit' AND path LIKE 'blue/%'")
    held_out = paths(desk.old, "counted AND path LIKE 'red/%'")
    desk.fresh = [draw(photos, "blue", number, spot=False) for number in range(100, 120)]
    desk.fresh += [draw(photos, "red", number, logo=number < 103) for number in range(100, 106)]
    desk.fresh += [draw(photos, "green", 100, logo=True), draw(photos, "green", 101, grey=True)]
    (camera := Image.Exif())[ExifTags.Base.Model] = "Brownie"
    ImageOps.mirror(Image.open(photos / fit[0])).save(photos / "blue/mirrored.jpg", quality=80, exif=camera)
    (photos / fit[1]).rename(photos / "blue/renamed.jpg")
    (photos / "blue/broken.jpg").write_text("no picture")
    (photos / draw(photos, "red", 200)).replace(photos / held_out[0])
    for path in held_out[1:6]:
        (photos / path).unlink()
    desk.changed, desk.removed = held_out[:1], sorted([fit[1], *held_out[1:6]])
    [desk.changes] = mining.update(desk.location, images=photos)
    desk.catalog = mining.Catalog.open(desk.location)
    return desk


def test_it_says_what_changed_and_keeps_every_id(updated):
    changes, catalog, copies = updated.changes, updated.catalog, ["blue/mirrored.jpg", "blue/renamed.jpg"]
    assert changes.added == sorted([*updated.fresh, *copies, "blue/broken.jpg"])
    assert (changes.changed, changes.removed) == (updated.changed, updated.removed)
    assert (changes.unreadable, changes.seen_before) == (["blue/broken.jpg"], copies)
    assert paths(catalog, "true") == read_collection(updated.photos).images["path"].to_pylist()
    assert set(paths(catalog, "counted")) & set(changes.added) == set(updated.fresh)
    assert "mirror" in catalog.query("SELECT difference FROM copies")[0][0].as_py()
    assert paths(catalog, "attributes LIKE '%Brownie%'") == copies[:1]
    kept = "SELECT pattern_id, rank, kind, role, threshold, details FROM patterns"
    assert catalog.query(kept) == updated.old.query(kept)


def test_the_boxes_are_those_of_match_also_for_overlays_and_styles(updated):
    catalog, columns = updated.catalog, ["pattern_id", "path", "instance", "x", "y", "width", "height"]
    assert set(catalog.patterns()["kind"].to_pylist()) == {"region", "overlay", "style"}
    matched = mining.match(catalog, updated.photos, instances=True).select(columns)
    meets = "SELECT pattern_id, path FROM patterns, images WHERE in_panel OR likely_shortcut OR category IN categories"
    expected = catalog.query(f"FROM found SEMI JOIN ({meets}) USING (pattern_id, path)", tables={"found": matched})
    one, other = (
        table.select(columns).sort_by([(n, "ascending") for n in columns]) for table in (catalog.instances(), expected)
    )
    assert one.select(columns[:3]).to_pylist() == other.select(columns[:3]).to_pylist()
    np.testing.assert_allclose(np.array(one.columns[3:]), np.array(other.columns[3:]), atol=0.5)


def test_the_figures_are_those_of_the_images_that_count_now(updated):
    catalog = updated.catalog
    counted = set(paths(catalog, "counted"))
    for pattern in catalog.patterns(unconfirmed=True).to_pylist():
        own = {path for path in counted if path.startswith(pattern["category"])}
        found = counted.intersection(catalog.occurrences(pattern["pattern_id"])["path"].to_pylist())
        assert (pattern["held_out_images"], pattern["other_images"]) == (len(own), len(counted - own))
        rates = len(found & own) / len(own), len(found - own) / len(counted - own)
        assert (pattern["frequency"], pattern["other_rate"]) == pytest.approx(rates)
    assert not catalog.query("FROM examples ANTI JOIN (FROM images WHERE counted) USING (image_id)")
    own_examples = "FROM examples e JOIN patterns USING (pattern_id) WHERE kind = 'region' AND e.role <> 'elsewhere'"
    assert catalog.query(own_examples)["heat"].null_count == 0


def test_the_pattern_that_new_images_lack_is_named(updated):
    best = updated.old.patterns("blue", top=1)["pattern_id"][0].as_py()
    drifted = {drift.pattern_id: drift for drift in updated.changes.drifted}
    assert (drifted[best].new_hits, drifted[best].new_images) == (0, 20)
    assert {updated.catalog.pattern(key)["category"] for key in drifted} == {"blue"}


def test_a_second_update_reads_no_old_file_and_writes_nothing(updated, contents, monkeypatch):
    before = contents(updated.location)
    monkeypatch.setattr("mining.updating.difference.current_hash", lambda file: pytest.fail(file.path))
    output = CliRunner().invoke(app, ["update", str(updated.location), "--images", str(updated.photos), "--json"])
    assert not any(value for value in json.loads(output.stdout)[0].values() if isinstance(value, list))
    assert contents(updated.location) == before


def test_undoing_a_change_restores_the_run_and_embeds_only_what_is_new(desk, tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / "empty cache"))
    embedded, embed = [], Embedder._embed_batch
    monkeypatch.setattr(Embedder, "_embed_batch", lambda self, images: (embedded.extend(images), embed(self, images)))
    fit = paths(desk.old, "split = 'fit'")[0]
    Image.open(desk.photos / fit).crop((8, 8, 124, 124)).save(desk.photos / "blue/cropped.jpg")
    new = draw(desk.photos, "red", 100, spot=False)
    output = CliRunner().invoke(app, ["update", str(desk.location), "--images", str(desk.photos)]).stdout
    assert "images 2 added" in output
    assert "a relative: blue/cropped.jpg" in output
    assert len(embedded) == 2

    for path in new, "blue/cropped.jpg":
        (desk.photos / path).unlink()
    mining.update(desk.location, images=desk.photos)
    for table in "patterns", "images", "instances", "examples", "copies", "suspects":
        now, then = (each.query(f"FROM {table} ORDER BY ALL") for each in (mining.Catalog(desk.location), desk.old))
        assert now.to_pylist() == then.to_pylist(), table


def test_a_fit_image_that_returns_under_another_name_is_no_evidence(desk):
    fit = desk.photos / paths(desk.old, "split = 'fit'")[0]
    data = fit.read_bytes()
    fit.unlink()
    mining.update(desk.location, images=desk.photos)
    (desk.photos / "red/back.jpg").write_bytes(data)
    assert mining.update(desk.location, images=desk.photos)[0].seen_before == ["red/back.jpg"]
    assert not paths(mining.Catalog(desk.location), "counted AND path = 'red/back.jpg'")


class PicklingEngine(LocalEngine):
    """As on a cluster, work and results travel as pickles, and images are decoded in a step of their own."""

    distributed = True

    def map(self, work, items, placement):
        return super().map(lambda item: pickle.loads(pickle.dumps((work, item)))[0](item), items, placement)

    def map_shards(self, decode, work, shards):
        return self.map(work, [shard for _, shard in sorted(self.map(decode, shards, "tasks"))], "actors")


def test_an_interrupted_update_resumes_on_another_engine(desk, monkeypatch):
    new = [draw(desk.photos, "red", number) for number in range(100, 104)]
    with monkeypatch.context() as patch:
        patch.setattr(job, "rescore", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            mining.update(desk.location, images=desk.photos)
    assert not mining.Catalog(desk.location).runs[0].scans
    monkeypatch.setattr(rescanning, "find_hits", lambda *_: pytest.fail("scanned again"))
    assert mining.update(desk.location, images=desk.photos, engine=PicklingEngine())[0].added == new
    assert not (desk.location / ".staging").exists()


def test_a_table_can_relabel_split_again_and_lose_a_category(original, tiny, tmp_path):
    def write(rows):
        lines = [f"{original[1]}/{path},{label},{split}" for path, (label, split) in rows.items()]
        (tmp_path / "labels.csv").write_text("\n".join(["path,label,split", *lines]))

    names = [f"{name}/{number:03}.jpg" for name in COLOURS for number in range(12, 36)]
    rows = {path: (path.split("/")[0], "train" if path[-7:] < "024" else "test") for path in names}
    write(rows)
    config = {"audit": {"overlays": False, "styles": False}}
    old = mining.mine(tmp_path / "labels.csv", tmp_path / "catalog", config=config, **tiny)
    rows |= {"red/012.jpg": ("red", "test"), "red/030.jpg": ("blue", "test"), "red/000.jpg": ("pink", "train")}
    write({path: row for path, row in rows.items() if row[0] != "green"})
    [changes], catalog = mining.update(old), mining.Catalog(old.location)
    assert (changes.relabelled, changes.new_categories) == ([f"{original[1]}/red/030.jpg"], ["pink"])
    assert changes.no_longer_confirmed == old.patterns("green")["pattern_id"].to_pylist()
    assert "too few" in catalog.runs[0].category_notes["green"]
    assert paths(catalog, "split = 'held_out' AND NOT counted") == [f"{original[1]}/red/012.jpg"]
    listed = read_collection(tmp_path / "labels.csv").images.select(["image_id", "split", "categories"])
    assert (
        catalog.query("SELECT image_id, split, categories FROM images ORDER BY path").to_pylist() == listed.to_pylist()
    )

    (tmp_path / "labels.csv").unlink()
    with pytest.raises(InputError, match=r"is gone.*--images"):
        mining.update(old)


def test_the_source_that_was_mined_against_is_followed_too(tiny, tmp_path):
    for number in range(20):
        draw(tmp_path / "own", "red", number), draw(tmp_path / "other", "blue", number)
    config = {"audit": {"overlays": False, "styles": False}}
    old = mining.mine(tmp_path / "own", tmp_path / "catalog", against=tmp_path / "other", config=config, **tiny)
    new = [draw(tmp_path / "other", "blue", number) for number in (100, 101)]
    assert mining.update(old)[0].added == new
    before, after = (each.patterns(unconfirmed=True)["other_images"][0] for each in (old, mining.Catalog.current(old)))
    assert after.as_py() == before.as_py() + 2


@pytest.mark.slow
def test_a_catalog_of_format_1_is_updated_with_all_of_its_methods(tmp_path):
    home = shutil.copytree(STORED / "format-1", tmp_path / "home")
    old = mining.Catalog(home / "catalog")
    changes = mining.update(old, images=home / "images")
    catalog = mining.Catalog(home / "catalog")
    assert len(changes) == len(old.runs) == 4
    assert paths(catalog, "true") == read_collection(home / "images").images["path"].to_pylist()
    assert catalog.query("SELECT pattern_id FROM patterns") == old.query("SELECT pattern_id FROM patterns")
    assert not catalog.query("FROM examples ANTI JOIN occurrences USING (pattern_id, image_id)")


def test_drift_is_rare_without_a_change_and_agrees_with_scipy():
    random, rows = np.random.default_rng(0), np.arange(120)
    target, alarms = Target("all", rows[:100], np.ones(120, bool)), 0
    for _ in range(100):
        found = random.random((10, 120)) < random.random((10, 1))
        alarms += bool(find_drift("abcdefghij", [target] * 10, sparse.csr_array(found), rows < 60, rows >= 60))
    assert alarms <= 5
    found = sparse.csr_array([(rows < 50) | (rows >= 90)])
    [drift] = find_drift("a", [target], found, rows < 60, rows >= 60)
    assert (drift.earlier_hits, drift.earlier_images, drift.new_hits, drift.new_images) == (50, 60, 10, 40)
    assert drift.q_value == pytest.approx(2 * stats.fisher_exact([[50, 10], [10, 30]], "greater").pvalue)


def test_a_run_with_where_and_within_takes_the_images_that_satisfy_it_and_tests_within_strata(original, tiny, tmp_path):
    photos, table = original[1], tmp_path / "labels.csv"
    files = sorted(file for category in ("blue", "red") for file in (photos / category).iterdir())

    def write(site_of, ages):
        rows = [f"{file},{file.parent.name},{site_of(file)},{ages(int(file.stem))}" for file in files]
        table.write_text("\n".join(["path,label,site,age", *rows]))

    write(lambda file: "ab"[int(file.stem) % 2], lambda number: 30 * (number < 32))
    config = {"audit": {"overlays": False, "styles": False}}
    asked = mining.mine(
        table, tmp_path / "out", where="age > 18", within="site", category="blue", config=config, **tiny
    )
    confirmed = asked.patterns()["pattern_id"].to_pylist()
    write(lambda file: "ab"[int(file.stem) % 2], lambda number: 30 * (0 < number < 34))
    [changes] = mining.update(asked)
    assert [Path(path).stem for path in changes.added + changes.removed] == ["032", "033"] * 2 + ["000"] * 2
    assert confirmed and not changes.no_longer_confirmed
    write(lambda file: file.parent.name, lambda number: 30 * (0 < number < 34))  # now the site explains it all
    assert mining.update(asked)[0].no_longer_confirmed == confirmed
    write(lambda file: "a", lambda number: 0)
    with pytest.raises(InputError, match=r"cannot be updated\. None of the 72 images satisfies"):
        mining.update(asked)
