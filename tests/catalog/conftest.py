import csv
import shutil
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import mining
from ray_jobs.cli import app

ODD_NAMES = {"checkered": "<script>window.hacked=1</script>", "eyespot": "=1+1", "starred": "../it's"}


@pytest.fixture(scope="session")
def odd(aquarium, tmp_path_factory, feature_cache):
    """The aquarium under awkward names, listed in a table by paths that leave its folder, with one broken file."""
    home = tmp_path_factory.mktemp("odd")
    (home / "pictures").mkdir()
    (home / "table").mkdir()
    rows = [("path", "category"), ("../pictures/<b>broken.jpg", "=1+1")]
    (home / "pictures/<b>broken.jpg").write_text("no picture")
    for number, file in enumerate(sorted(aquarium.folder.glob("*/*"))):
        copy = shutil.copy(file, home / "pictures" / f"=\"'><img src=x onerror=hacked=1>{number}.jpg")
        rows.append((f"../pictures/{copy.name}", ODD_NAMES[file.parent.name]))
    with (home / "table/labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    catalog = mining.mine(home / "table/labels.csv", home / "catalog")
    return SimpleNamespace(home=home, catalog=catalog, names=sorted(ODD_NAMES.values()))


@pytest.fixture(scope="session")
def two_methods(mined, tmp_path_factory):
    return mining.merge([mined(), mined("upm")], tmp_path_factory.mktemp("merged"))


@pytest.fixture
def copied(mined, tmp_path):
    """A copy of the aquarium's catalog that a test may damage."""
    return shutil.copytree(mined().location.path, tmp_path / "copy")


@pytest.fixture(scope="session")
def fieldmark():
    """Run a command in this process, and return what it printed."""
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="session")
def contents():
    return lambda folder: {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="session")
def mark_on():
    """`mark_on(catalog, category)` is the confirmed pattern that has the best F1 in that category."""
    return lambda catalog, category: max(catalog.patterns(category).to_pylist(), key=lambda row: row["f1"])
