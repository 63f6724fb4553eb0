"""Every command on a source: from the command line, from Python, and on Ray where it has an engine.

python -m benchmarks.interfaces DATA/coco-mini DATA/cifar10

A first run fills the feature cache, so the times are those of everything but the backbone. The command line's include
start-up. Python's are calls in a process that has imported everything, and Ray's are the same calls on a running Ray.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import mining
from benchmarks.tables import print_table
from benchmarks.timing import command, seconds
from mining.collection import inspect_collection, read_collection
from mining.miners import REGISTRY
from mining.settings import DEFAULT_METHOD
from ray_jobs.connect import ray_engine

Job = tuple[list[object], Callable[..., object]]  # a command's words, and its Python call
_WITH_AN_ENGINE = "mine", "match", "evaluate"


def jobs(source: Path, scratch: Path) -> dict[str, Job]:
    outs = (scratch / str(number) for number in count())
    catalog = mining.mine(source, folder := next(outs), method="all")
    pattern = catalog.query("SELECT min(pattern_id) FROM occurrences")[0][0].as_py()
    image = Path(catalog.runs[0].row["root"], catalog.query("SELECT min(path) FROM images")[0][0].as_py())
    sql = "SELECT pattern_id, count(*) FROM occurrences GROUP BY ALL"

    def mine(method: str, **options: object) -> object:
        return mining.mine(source, next(outs), method=method, **options)

    def export(kind: str) -> Job:
        words = ["export", folder, "--format", kind, "--top", 1, "--out", next(outs)]
        return words, partial(mining.export, folder, kind, next(outs), top=1)

    return {
        **{
            f"mine {method}": (["mine", source, "--method", method, "--out", next(outs)], partial(mine, method))
            for method in REGISTRY
        },
        "match": (
            ["match", folder, source, "--method", DEFAULT_METHOD],
            partial(mining.match, folder, source, method=DEFAULT_METHOD),
        ),
        "evaluate": (
            ["evaluate", folder, "--method", DEFAULT_METHOD],
            partial(mining.evaluate, folder, method=DEFAULT_METHOD),
        ),
        "similar": (["similar", folder, image], partial(mining.similar, folder, image)),
        "inspect": (["inspect", source], lambda: inspect_collection(read_collection(source))),
        "patterns": (["patterns", folder], lambda: mining.Catalog.open(folder).patterns()),
        "query": (["query", folder, sql], lambda: mining.Catalog.open(folder).query(sql)),
        "show": (
            ["show", folder, pattern, "--out", scratch / "command.png"],
            partial(mining.write_sheet, folder, pattern, scratch / "call.png"),
        ),
        "report": (["report", folder, "--out", next(outs)], partial(mining.write_report, folder, next(outs))),
        **{f"export {kind}": export(kind) for kind in ("coco", "csv", "crops")},
        "merge": (["merge", folder, "--out", next(outs)], partial(mining.merge, [folder], next(outs))),
    }


def cells(source: Path, scratch: Path) -> Iterator[tuple[str, str, float]]:
    listed = jobs(source, scratch)
    for name, (words, call) in listed.items():
        yield name, "command", seconds(command(*words))
        yield name, "Python", seconds(call)
    with ray_engine() as engine:
        listed[f"mine {DEFAULT_METHOD}"][1](engine=engine)  # the workers import torch
        for name, (words, call) in listed.items():
            if words[0] in _WITH_AN_ENGINE:
                yield name, "Ray", seconds(partial(call, engine=engine))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", type=Path, nargs="+")
    rows: dict[str, dict[str, str]] = {}
    for source in parser.parse_args().sources:
        with tempfile.TemporaryDirectory() as scratch:
            for name, interface, taken in cells(source.resolve(), Path(scratch)):
                rows.setdefault(name, {"Seconds": f"`{name}`"})[f"{source.name}, {interface}"] = f"{taken:.2f}"
    print_table(list(rows.values()))
