"""Mistakes in `mine` are named before any image is embedded, and change nothing on disk."""

import os
import subprocess
import sys

import pytest

from ray_jobs.cli import main


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def refusal(aquarium, tmp_path, monkeypatch):
    """What `fieldmark mine WORDS` says as it fails, in a folder that has the aquarium as `fish`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / "cache"))
    (tmp_path / "fish").symlink_to(aquarium.folder)
    (tmp_path / "empty").mkdir()
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/thesis.txt").write_text("Chapter 1")
    (tmp_path / "misspelt.toml").write_text("[sample]\nper_categry = 10")
    (tmp_path / "method.toml").write_text("[methods.grima]\nbudget = 0")

    def run(words):
        monkeypatch.setattr(sys, "argv", ["fieldmark", "mine", *words.split()])
        before = contents(tmp_path), contents(aquarium.folder)
        with pytest.raises(SystemExit) as stopped:
            main()
        assert (contents(tmp_path), contents(aquarium.folder)) == before
        return stopped.value.code

    return run


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("missing", ["missing does not exist"]),
        ("empty", ["no images", "empty"]),
        ("documents", ["no images", "documents"]),
        ("fish --method grimma", ["'grimma'", "grima"]),
        ("fish --backbone resnet18.a1_in1", ["Unknown backbone", "resnet18.a1_in1k"]),
        ("fish --layer blocks.99", ["no layer 'blocks.99'", "blocks.11"]),
        ("fish --weights missing.pth", ["missing.pth does not exist"]),
        ("fish --weights documents/thesis.txt", ["thesis.txt as weights"]),
        ("fish --category eyspot", ["'eyspot' is not a category", "Did you mean eyespot"]),
        ("fish --against stared", ["'stared' is neither", "starred"]),
        ("fish --category starred --against starred", ["against itself"]),
        ("fish --image-size 0", ["image_size"]),
        ("fish --config missing.toml", ["missing.toml"]),
        ("fish --config misspelt.toml", ["per_categry"]),
        ("fish --config method.toml --method grima", ["budget"]),
        ("fish/eyespot --against fish/starred", ["no categories", "--method upm"]),
    ],
)
def test_a_mistake_is_named(refusal, words, expected):
    message = refusal(f"{words} --out catalog")
    assert message.startswith("Error: ")
    assert all(part in message for part in expected), message


@pytest.mark.parametrize(
    ("out", "expected"),
    [
        ("documents", "thesis.txt"),
        ("documents/thesis.txt", "is a file"),
        ("documents/thesis.txt/catalog", "Cannot write"),
        ("fish", "holds other files"),
    ],
)
def test_an_out_that_holds_something_else_is_left_alone(refusal, out, expected):
    assert expected in refusal(f"fish --out {out}")


def test_one_category_points_to_against_and_upm(refusal, aquarium, tmp_path):
    (tmp_path / "one").mkdir()
    (tmp_path / "one/eyespot").symlink_to(aquarium.folder / "eyespot")
    message = refusal("one --out catalog")
    assert "--against" in message
    assert "--method upm" in message


@pytest.mark.long
def test_weights_that_cannot_be_downloaded(aquarium, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub"), "FIELDMARK_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "ray_jobs", "mine", aquarium.folder, "--out", tmp_path / "catalog"]
    done = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Could not download" in done.stderr
    assert "--weights" in done.stderr
    assert "Traceback" not in done.stderr
    assert {entry.name for entry in tmp_path.iterdir()} <= {"hub"}
