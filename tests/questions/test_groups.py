"""Collections without labels."""

import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score

import mining
from mining.demo.marks import mark_image
from mining.targets.groups import find_groups
from ray_jobs.cli.summary import print_summary

pytestmark = pytest.mark.long


@pytest.mark.parametrize("count", [2, 5, 13])
def test_the_number_of_groups_is_found_and_strangers_are_outliers(count):
    random = np.random.default_rng(count)
    truth = random.choice(count, 40 * count, p=(sizes := random.uniform(1, 2, count)) / sizes.sum())
    points = random.normal(size=(count, 256))[truth] + 0.7 * random.normal(size=(len(truth), 256))
    points[-3:], truth[-3:] = random.normal(size=(3, 256)), -1
    groups = find_groups(points + 3, np.arange(len(truth) * 6 // 10), seed=0)
    assert adjusted_rand_score(truth[:-3], groups[:-3]) == 1
    assert count == 2 or groups[-3:].tolist() == [-1] * 3
    assert np.all(np.diff(np.bincount(groups[groups >= 0])) <= 0)


@pytest.mark.parametrize("seed", range(8))
def test_one_cloud_has_no_groups(seed):
    random = np.random.default_rng(seed)
    points = 5 + random.normal(size=(150, 64)) * np.arange(1, 65) ** -random.uniform(0, 1)
    assert not find_groups(points, np.arange(100), seed).any()


def test_a_folder_without_labels_gets_groups_with_patterns_and_its_copies(tiny, tmp_path, capsys):
    random = np.random.default_rng(0)
    (folder := tmp_path / "images").mkdir()
    for number in range(120):
        picture = Image.fromarray(random.integers(96, 160, (4, 4, 3), np.uint8)).resize((32, 32))
        left, top = random.integers(2, 16, 2).tolist()
        picture.paste(("red", "lime", "blue")[number % 3], (left, top, left + 14, top + 14))
        picture.save(folder / f"{number:03}.png")
    shutil.copy(folder / "000.png", folder / "120.png")
    (folder / "121.png").write_text("not a picture")
    catalog = mining.mine(folder, tmp_path / "out", config={"audit": {"overlays": False}}, **tiny)
    groups = catalog.query("SELECT categories[1] FROM images WHERE status = 'ok' ORDER BY path")[0].to_pylist()
    assert adjusted_rand_score(np.arange(121) % 3, list(map(str, groups))) > 0.95
    assert set(catalog.patterns()["category"].to_pylist()) == {"group 1", "group 2", "group 3"}
    assert len(catalog.query("FROM copies WHERE difference ILIKE '%identical%' OR difference ILIKE '%same%'")) == 1
    print_summary(catalog)
    assert "does not show that the group is a real kind" in capsys.readouterr().out

    for number in range(3):
        picture = Image.fromarray(random.integers(96, 160, (4, 4, 3), np.uint8)).resize((32, 32))
        picture.paste(("red", "lime", "blue")[number], (9, 9, 23, 23))
        picture.save(folder / f"new {number}.png")
    [changes] = mining.update(catalog)
    assert (len(changes.added), changes.relabelled, changes.new_categories) == (3, [], [])
    now = mining.Catalog(tmp_path / "out").query("SELECT categories[1] FROM images WHERE status = 'ok' ORDER BY path")
    assert now[0].to_pylist() == groups + groups[:3]


def test_without_groups_a_stranger_is_still_an_outlier():
    random = np.random.default_rng(0)
    points = random.normal(size=64) + 0.5 * random.normal(size=(60, 64))
    points[[3, 50]] = random.normal(size=(2, 64))
    assert np.flatnonzero(find_groups(points, np.arange(36), seed=0)).tolist() == [3, 50]


def test_noise_has_no_groups_and_confirms_nothing_but_its_mark_and_copies_are_listed(tiny, tmp_path, capsys):
    random = np.random.default_rng(0)
    (folder := tmp_path / "images").mkdir()

    def draw(number, is_marked):
        coarse = Image.fromarray(random.integers(256, size=(12, 12, 3), dtype=np.uint8))
        picture = coarse.resize((128, 128), Image.Resampling.BICUBIC)
        if is_marked:
            picture.paste(mark := mark_image("watermark").resize((28, 28)), (96, 96), mark)
        picture.save(folder / f"{number:02}.png")

    for number in range(50):
        draw(number, is_marked=number < 16)
    shutil.copy(folder / "49.png", folder / "50.png")
    print_summary(catalog := mining.mine(folder, tmp_path / "out", **tiny))
    printed = capsys.readouterr().out
    assert "Groups: none found" in printed and "16 of 51 images: a mark" in printed and "2 have a copy" in printed
    assert not catalog.patterns() and not catalog.query("FROM images WHERE len(categories) > 0")
    mining.write_report(catalog, tmp_path / "report")
    assert "no distinct groups" in (tmp_path / "report/index.html").read_text(encoding="utf-8")
    draw(51, is_marked=True)
    assert mining.update(catalog)[0].added == ["51.png"]
    assert len(mining.Catalog(tmp_path / "out").query("FROM occurrences")) == 17
