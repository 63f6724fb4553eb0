"""Whole runs on drawn surfaces, whose defects a coarse view cannot show."""

from unittest.mock import Mock

import pytest

import mining
from benchmarks.defects import boxed_by_the_best
from benchmarks.surfaces import draw_surfaces
from mining.execution.progress import Progress

NO_AUDIT = {"audit": {"overlays": False, "styles": False}}
FREE_TO_CHOOSE = NO_AUDIT | {"resolution": {"most_tiles": 4}}


@pytest.fixture(scope="module")
def surfaces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surfaces") / "images"
    return folder, draw_surfaces(folder, "stone", ["hole"], images=30, shape=(128, 128), size=2)


def mined_with_notes(source, out, **options):
    catalog = mining.mine(source, out, progress=(told := Mock(wraps=Progress())), **options)
    return catalog, " ".join(call.args[0] for call in told.note.call_args_list)


def test_a_finer_view_is_kept_where_it_shows_the_defect(surfaces, tiny, tmp_path):
    folder, truth = surfaces
    catalog, notes = mined_with_notes(folder, tmp_path / "free", config=FREE_TO_CHOOSE, **tiny)
    assert "finer view is kept" in notes
    assert catalog.runs[0].settings.backbone.tiles > 1
    assert boxed_by_the_best(catalog, "hole", truth) >= 0.7
    [best] = catalog.patterns("hole", top=1)["pattern_id"].to_pylist()
    matched = mining.match(catalog, folder / "hole", pattern=[best])
    assert len(matched) == len([path for path in catalog.occurrences(best)["path"].to_pylist() if path in truth])

    coarse, notes = mined_with_notes(folder, tmp_path / "stated", config=NO_AUDIT, **tiny)
    assert "finer view" not in notes
    assert boxed_by_the_best(coarse, "hole", truth) <= 0.4


def test_a_finer_view_that_shows_no_more_is_not_kept(tiny, tmp_path):
    draw_surfaces(tmp_path / "images", "stone", [], images=48, shape=(64, 64), size=6)
    (tmp_path / "images/other").mkdir()
    for file in sorted((tmp_path / "images/sound").iterdir())[::2]:
        file.rename(tmp_path / "images/other" / file.name)
    catalog, notes = mined_with_notes(tmp_path / "images", tmp_path / "catalog", config=FREE_TO_CHOOSE, **tiny)
    assert "finer view is not kept" in notes
    assert "4 x 4" not in notes  # the originals lack the pixels
    assert catalog.runs[0].settings.backbone.tiles == 1
    assert len(catalog.patterns()) == 0
