import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from mining.errors import InputError
from ray_jobs.cli.grids import grids


@pytest.fixture
def run(tmp_path):
    corner = np.array([[2, 5], [7, -1]])
    np.savez(tmp_path / "boards.npz", first=corner, second=np.rot90(corner), third=[[2, 5, 2]])
    app = typer.Typer()
    app.command()(grids)
    return lambda options: CliRunner().invoke(app, [str(tmp_path / "boards.npz"), *options.split()])


def test_count_prints_the_number_alone(run):
    assert run("--support 2 --count").output == "3\n"


def test_patterns_are_listed_most_frequent_first(run):
    assert json.loads(run("--support 2 --induced --json").stdout) == [
        {"pattern": 0, "support": 3, "occurrences": 4, "rows": "2 5", "code": "2 0R5"},
        {"pattern": 1, "support": 2, "occurrences": 2, "rows": "2 7", "code": "2 0R7"},
        {"pattern": 2, "support": 2, "occurrences": 2, "rows": "2 5 / 7 .", "code": "2 0R5 0D7"},
    ]


def test_occurrences_name_their_grid(run):
    found = json.loads(run("--budget 1 --occurrences --json").stdout)
    assert [(row["grid"], row["left"], row["width"]) for row in found] == [
        ("first", 0, 2),
        ("second", 0, 1),
        ("third", 0, 2),
        ("third", 1, 2),
    ]


def test_a_cut_search_says_which_limit_to_raise(run):
    result = run("--support 1 --count --limit patterns=2")
    assert result.stdout == "2\n"
    assert "--limit patterns=N" in result.stderr


@pytest.mark.parametrize("options", ["--support 4", "--limit time=3", "--limit work=lots"])
def test_bad_options_are_input_errors(run, options):
    assert isinstance(run(options).exception, InputError)
