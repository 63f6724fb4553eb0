"""Copies and groups are no evidence: with labels that mean nothing, whole runs confirm nothing."""

import json
from pathlib import Path

import numpy as np
import pytest

import mining
from benchmarks.noise import as_bursts, as_straddling_groups, with_copies, write_labels

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def fish(aquarium):
    """All of one species, so that nothing but chance tells them apart."""
    return sorted((aquarium.folder / "checkered").iterdir())


def test_mirror_images_stay_with_their_originals_and_count_once(fish, tmp_path):
    families = with_copies(fish, tmp_path, ["mirrored"])
    catalog = mining.mine(write_labels(families, tmp_path / "labels.csv", seed=0), tmp_path / "catalog")
    assert len(catalog.patterns()) == 0
    images = {
        Path(catalog.runs[0].row["root"], image["path"]): image for image in catalog.query("FROM images").to_pylist()
    }
    pairs = [[images[file] for file in family] for family in families]
    assert np.mean([first["split"] == second["split"] for first, second in pairs]) >= 0.95
    assert np.mean([first["counted"] and second["counted"] for first, second in pairs]) <= 0.05
    assert 0.95 * len(fish) <= len(catalog.query("FROM copies")) <= len(fish)


def test_a_few_bursts_are_too_few_independent_images(fish, tmp_path):
    table = write_labels(as_bursts(fish[:4], tmp_path, frames=6), tmp_path / "labels.csv", seed=0)
    with pytest.raises(mining.InputError, match=r"independent fit images of \d+ \(the rest are copies"):
        mining.mine(table, tmp_path / "catalog")


def test_groups_with_an_image_on_each_side_leave_no_evidence(fish, tmp_path):
    catalog = mining.mine(as_straddling_groups(fish, tmp_path / "labels.csv", seed=0), tmp_path / "catalog")
    assert len(catalog.patterns()) == len(catalog.query("FROM images WHERE counted")) == 0
    notes = json.loads(catalog.runs[0].row["category_notes"])
    assert [note.startswith("0 independent held-out images") for note in notes.values()] == [True, True]
