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
TOP_DOWN = ["report", "exports", "evaluation", "demo", "updating", "api", "pipeline", "detection", "objects"]
TOP_DOWN += ["finetuning", "catalog"]
TOP_DOWN += ["audit", "selection", "miners", "validation", "targets", "features", "grids", "collection", "geometry"]
TOP_DOWN += ["progress", "execution", "io", "settings", "errors"]


def module_name(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(file): file for file in PACKAGE.rglob("*.py")}


def imported_by(module):
    """At any depth, also for annotations."""
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in MODULES else node.module


def test_imports_point_down():
    for module in MODULES.keys() - {"mining"}:
        above = TOP_DOWN[: TOP_DOWN.index(module.split(".")[1])]
        forbidden = ("ray.", "ray_jobs.", "typer.", *(f"mining.{part}." for part in above))
        assert not [name for name in imported_by(module) if f"{name}.".startswith(forbidden)], module


def test_no_files_import_each_other_in_a_circle():
    uses = {module: MODULES.keys() & set(imported_by(module)) for module in MODULES}
    assert set(TopologicalSorter(uses).static_order()) == set(MODULES)  # raises on a circle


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
