"""`mine`: from what a user asks for to a checked job. Mistakes that need no model are refused before one loads."""

import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from mining.catalog import Catalog
from mining.catalog.publish import check_destination
from mining.collection import SourceOptions, read_collection
from mining.errors import CategoriesFailed, InputError
from mining.execution.engine import Engine, Runner
from mining.execution.importing import collector_paused
from mining.execution.progress import Progress
from mining.execution.stopwatch import Stopwatch
from mining.io.storage import Location, absolute
from mining.miners import LABEL_FREE, REGISTRY, method_name
from mining.pipeline.asking import ask
from mining.settings import DEFAULT_METHOD, FinetuneSettings, Settings, parse_options


def mine(
    source: Location,
    out: Location,
    *,
    method: str | Sequence[str] = DEFAULT_METHOD,
    category: str | Sequence[str] = (),
    against: Location | None = None,
    where: str | None = None,
    within: str | None = None,
    predictions: Location | None = None,
    backbone: str | None = None,
    layer: str | None = None,
    weights: Location | None = None,
    image_size: int | None = None,
    finetune: bool = False,
    seed: int | None = None,
    source_options: Mapping[str, str | None] | None = None,
    config: Location | Mapping[str, Any] | None = None,
    device: str = "auto",
    engine: Engine | None = None,
    progress: Progress | None = None,
) -> Catalog:
    """Mine `source` into the catalog `out`, which is created or added to. The arguments override `config`.

    If some categories fail, the others are published and `CategoriesFailed` is raised.
    """
    watch, runner = Stopwatch(), Runner(engine, progress, device)
    typed = _listed(method)
    methods = list(REGISTRY) if "all" in map(str.lower, typed) else list(dict.fromkeys(map(method_name, typed)))
    backbone_options = {"name": backbone, "layer": layer, "weights": weights, "image_size": image_size}
    question = {"where": where, "within": within, "predictions": predictions}
    sections: dict[str, Mapping[str, Any]]
    sections = {"backbone": backbone_options, "source": source_options or {}, "question": question}
    settings = _settings(config, sections, seed)
    if finetune and settings.finetune is None:
        settings = settings.model_copy(update={"finetune": FinetuneSettings()})
    _check_question(settings, methods := methods or [DEFAULT_METHOD], against)
    check_destination(absolute(out))
    needs_labels = bool(settings.finetune or category) or not LABEL_FREE.issuperset(methods)
    collection = read_collection(
        source, parse_options(SourceOptions, settings.source, "source"), need_labels=needs_labels
    )
    for note in collection.description, *collection.notes:
        runner.progress.note(note)
    population = ask(
        collection, settings.question, _listed(category), None if against is None else str(against), runner
    )
    finds_groups = needs_labels and not population.members and against is None and settings.finetune is None
    settings = settings.model_copy(update={"question": settings.question.model_copy(update={"groups": finds_groups})})
    watch.lap("list")

    with collector_paused():
        from mining.pipeline.explaining import ErrorJob  # these import torch
        from mining.pipeline.job import Job

    with runner.computing():
        job = Job if settings.question.predictions is None else ErrorJob
        added, failures = job(population, absolute(out), methods, settings, runner, watch).run()
    if failures:
        raise CategoriesFailed(failures, Catalog(out, added) if added else None)
    return Catalog(out, added)


def _check_question(settings: Settings, methods: list[str], against: Location | None) -> None:
    if settings.question.within is not None and LABEL_FREE.issuperset(methods):
        raise InputError(f"--within says which images are compared, and {methods[0]} compares none.")
    if settings.question.predictions is not None and (methods != [DEFAULT_METHOD] or against or settings.finetune):
        raise InputError("--predictions has its own search. It does not go with --method, --against or --finetune.")


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _settings(
    config: Location | Mapping[str, Any] | None, sections: Mapping[str, Mapping[str, Any]], seed: int | None
) -> Settings:
    stated = config if isinstance(config, Mapping | None) else _read_config(config)
    parsed = parse_options(Settings, stated or {})
    values = parsed.model_dump()
    view_is_stated = sections["backbone"]["image_size"] or parsed.backbone.model_fields_set & {"image_size", "tiles"}
    if view_is_stated and "most_tiles" not in parsed.resolution.model_fields_set:
        values["resolution"]["most_tiles"] = 1
    for section, options in sections.items():
        values[section] |= {name: value for name, value in options.items() if value is not None}
    for section, file in ("backbone", "weights"), ("question", "predictions"):
        if values[section][file]:
            values[section][file] = str(absolute(values[section][file]))
    values["methods"] = {method_name(name): options for name, options in values["methods"].items()}
    return parse_options(Settings, values if seed is None else values | {"seed": seed})


def _read_config(file: Location) -> dict[str, Any]:
    try:
        return tomllib.loads(absolute(file).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the config file {file}: {error}") from None
