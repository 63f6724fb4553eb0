"""The docs against the product. Every command that they show must parse, and all that one machine can run are run."""

import importlib
import inspect
import re
import shlex
import shutil
import textwrap
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import mining
from benchmarks.__main__ import quoted_commands
from mining.catalog import schema
from mining.settings import Settings
from ray_jobs.cli import app

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md"))]
# Commands that train or load a large network are run with the slow tests.
HEAVY = re.compile(r"--finetune|vgg16|bag_of_grids|evaluate.*upm")
# These need a GPU's time, a cluster's storage, or files of the user's own. tests/questions runs the last.
ONLY_PARSED = re.compile(
    r"paper\.toml|--device cuda|/shared/|predictions\.csv|errors-report|visits|unsorted|groups-report"
)
ON_RAY = "docs/cluster.md"  # its Python is run in tests/ray
COMMANDS = typer.main.get_command(app).commands

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```|(?<=\n\n)((?: {4}[^\n]*\n)+)", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"""^(?:\S*/)?fieldmark ((?:"[^"]*"|'[^']*'|\\\n|[^\n>|#])*)""", re.MULTILINE)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    return [(language, code or textwrap.dedent(plain)) for language, code, plain in CODE_BLOCK.findall(text_of(page))]


def commands(code):
    return [shlex.split(line.replace("\\\n", "")) for line in COMMAND.findall(code)]


@pytest.fixture(scope="module")
def desk(aquarium, mined, tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("desk")
    for name in "photos", "birds", "flowers", "scenes":
        (folder / name).symlink_to(aquarium.folder)
    (folder / "new-photos").mkdir()
    for name in aquarium.species:
        shutil.copy(aquarium.folder / name / "0001.jpg", folder / "new-photos" / f"{name}.jpg")
    shutil.copy(folder / "new-photos/eyespot.jpg", folder / "new.jpg")
    np.savez(folder / "boards.npz", *np.random.default_rng(0).integers(0, 4, (30, 7, 7)))
    mining.merge([mined(), mined("patternnet")], folder / "catalog")
    return folder


@pytest.fixture(scope="module")
def run_once(mined):
    """Several pages start with the same command. Where work runs is the business of tests/ray."""
    meant = {"SOURCE": "photos", "CATALOG": "catalog", "PATTERN": mined().patterns("eyespot")["pattern_id"][0].as_py()}
    meant |= {"library": "eyespot", "bookshop": "starred"}
    done = set()

    def run(words):
        placing = {at + step for at, word in enumerate(words) if word in ("--address", "--engine") for step in (0, 1)}
        words = tuple(meant.get(word, word) for at, word in enumerate(words) if at not in placing)
        if words not in done:
            result = CliRunner().invoke(app, words, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            assert result.stdout.strip() not in ("", "[]"), words
            done.add(words)

    return run


def examples(page, heavy):
    """In order: Python as text, and commands as lists of words."""
    for language, code in blocks(page):
        if language == "python" and page != ON_RAY and not heavy:
            yield code
        for words in commands(code):
            if not ONLY_PARSED.search(line := " ".join(words)) and bool(HEAVY.search(line)) == heavy:
                yield words


RUNNABLE = [(page, heavy) for page in PAGES for heavy in (False, True) if any(examples(page, heavy))]


def test_no_example_is_overlooked():
    assert {("README.md", False), ("docs/using.md", False), ("docs/finetuning.md", True)} <= set(RUNNABLE)
    for page in PAGES:
        shown = re.findall(r"^ *fieldmark \w", text_of(page), re.MULTILINE)
        assert sum(len(commands(code)) for _, code in blocks(page)) >= len(shown), page


@pytest.mark.parametrize(
    ("page", "heavy"),
    [pytest.param(page, heavy, marks=pytest.mark.slow if heavy else pytest.mark.long) for page, heavy in RUNNABLE],
)
def test_the_examples_run(page, heavy, desk, run_once, monkeypatch):
    monkeypatch.chdir(desk)
    names = {}
    for example in examples(page, heavy):
        if isinstance(example, str):
            exec(example, names)
        else:
            run_once(example)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_settings_are_valid(page):
    for language, code in blocks(page):
        if language == "toml":
            Settings.model_validate(tomllib.loads(code))
        for name, *words in commands(code.replace(" -- fieldmark ", "\nfieldmark ")):  # also those of `ray job submit`
            if not name.startswith("-") and "--help" not in words:
                COMMANDS[name].make_context(name, words)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_each_job_takes_at_most_three_commands():
    assert {1 <= len(commands(code)) <= 3 for _, code in blocks("docs/using.md")} == {True}


def test_every_command_option_and_function_is_documented():
    words = set(re.findall(r"[\w-]+", text_of("docs/commands.md") + text_of("docs/grids.md")))
    options = {flag for command in COMMANDS.values() for one in command.params for flag in one.opts if flag[0] == "-"}
    assert {*COMMANDS, *options, *mining.__all__} - words == set()


@pytest.mark.parametrize("table", ["patterns", "occurrences", "images", "runs", "links"])
def test_the_schema_is_as_documented(table, mined):
    page = text_of("docs/catalog.md")
    first_cells = re.findall(r"^\| (`.*?) \|", page.split(f"### {table}\n")[1].split("\n##")[0], re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(first_cells))) == set(mined().query(f"FROM {table} LIMIT 0").column_names)
    assert f"**format {schema.FORMAT_VERSION}**" in page


@pytest.mark.parametrize("name", sorted({name for name, *_ in quoted_commands()}))
def test_a_quoted_benchmark_loads_and_knows_its_options(name):
    source = inspect.getsource(importlib.import_module(f"benchmarks.{name}"))
    source += text_of("benchmarks/method_runs.py") + text_of("benchmarks/parts.py")
    options = {word for module, *words in quoted_commands() if module == name for word in words if word[:2] == "--"}
    assert {option for option in options if f'"{option}"' not in source} == set()
