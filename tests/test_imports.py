"""Imports point one way, as docs/architecture.md says."""

import ast
import gc
import subprocess
import sys
import weakref
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import mining
from mining.execution.importing import collector_paused

PACKAGE = Path(mining.__file__).parent
TOP_DOWN = ["report", "exports", "evaluation", "demo", "api", "pipeline", "detection", "finetuning", "catalog"]
TOP_DOWN += ["selection", "miners", "validation", "targets", "features", "grids", "collection", "geometry"]
TOP_DOWN += ["progress", "execution", "io", "settings", "errors"]


def imported_by(node):
    """At any depth, except what only annotations need."""
    if isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from ([*alias.name.split("."), "__init__"] for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_by(child)


def test_imports_point_down():
    uses = {}
    for file in PACKAGE.rglob("*.py"):
        part, names = Path(file.relative_to(PACKAGE).parts[0]).stem, list(imported_by(ast.parse(file.read_bytes())))
        assert not {name[0] for name in names} & {"ray", "ray_jobs", "typer"}, file
        uses.setdefault(part, set()).update({name[1] for name in names if name[0] == "mining"} - {part})
    for part, used in uses.items():
        above = TOP_DOWN[: TOP_DOWN.index(part)] if part in TOP_DOWN else TOP_DOWN
        assert not used.intersection(above), part
    TopologicalSorter(uses).prepare()  # raises on a cycle among the shared files


def test_a_mistake_is_refused_without_waiting_for_torch(tmp_path):
    program = "import sys, mining\ntry: mining.mine('none', 'out')\nexcept ValueError: print('torch' in sys.modules)"
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "False"


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(ImportError), collector_paused():
            assert not gc.isenabled()
            raise ImportError
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_using_the_package_does_not_put_off_the_callers_garbage():
    class Cycle:
        def __init__(self):
            self.itself, self.error = self, mining.InputError

    made = [weakref.ref(Cycle()) for _ in range(20_000)]
    assert sum(each() is not None for each in made) < 5000
