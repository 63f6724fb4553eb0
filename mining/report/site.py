"""The static report: an overview in plain HTML, and data from which a script makes the other pages."""

import json
import os
import shlex
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
import pyarrow as pa

from mining.catalog import Catalog
from mining.catalog.audit import UNSURE, Audit, Check
from mining.catalog.boxes import has_box
from mining.catalog.pictures import MOVED_HINT, Pictures, Row
from mining.catalog.reviewing import CLEARED
from mining.catalog.sources import FOLDER, check_outside_sources
from mining.catalog.spreadsheet import write_csv
from mining.catalog.superseding import labelling, question
from mining.execution.batching import chunks
from mining.execution.engine import Runner
from mining.execution.progress import Progress
from mining.io.digests import digest
from mining.io.outputs import local_path, output_folder
from mining.report import graphics
from mining.report.content import COVER_TILES, Content
from mining.report.gallery import Gallery
from mining.report.masks import has_masks, pixel_masks
from mining.report.packs import DATA_FOLDER, Packs
from mining.report.patterns import Category, Standing
from mining.report.records import Records

_MOST_MASKS = 24
_FINDINGS_A_PAGE, _CARDS_AT_ONCE, _MOST_CARD_FILES = 25, 48, 250


def write_report(
    catalog: Catalog | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    unconfirmed: bool = False,
    images: str | os.PathLike[str] | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> Path:
    """Write the report into the folder `out`, and return its index.html. `images` is where the images are now."""
    catalog = Catalog.open(catalog)
    check_outside_sources(out, FOLDER, catalog, images=images)
    progress, pictures = progress or Progress(), Pictures(catalog, images)
    runner = Runner(None, progress, device)
    with output_folder(out, "report") as folder:
        patterns = catalog.patterns(unconfirmed=unconfirmed)
        content = Content(catalog, patterns)
        for name in DATA_FOLDER, "findings":
            (folder / name).mkdir()
        for file in Path(__file__).with_name("static").iterdir():
            shutil.copyfile(file, folder / file.name)
        _write_downloads(content, patterns, folder)
        gallery = Gallery(content.images)
        gallery.write(pictures, folder, progress)
        if missing := gallery.missing:
            count, reason = f"{len(missing):,} of {len(content.images):,}", next(iter(missing.values()))
            progress.note(f"{count} pictures could not be read ({reason}). {MOVED_HINT}")
        masks = pixel_masks(catalog, pictures, _first_examples(content), runner)
        Records(content, gallery, masks).write(folder, progress)
        _write_pages(_templates(content, gallery, unconfirmed), content, folder)
    return local_path(out) / "index.html"


def _write_downloads(content: Content, patterns: pa.Table, folder: Path) -> None:
    _write_csv(patterns, folder / "patterns.csv")
    if len(content.skipped):
        _write_csv(content.skipped, folder / "skipped.csv")
    sharing = defaultdict(list)
    for finding, exhibit in content.exhibits.items():
        table = finding.table()
        if exhibit.shares_download:
            table = table.add_column(0, "finding", pa.repeat(exhibit.number, len(table)))
        sharing[exhibit.download].append(table)
    for download, tables in sharing.items():
        _write_csv(pa.concat_tables(tables), folder / download)


def _write_csv(table: pa.Table, file: Path) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        write_csv(table, stream)


def _first_examples(content: Content) -> list[tuple[Row, Row]]:
    """A few patterns that have masks, with images: every category's first before any category's second."""
    masked = sorted((each for each in content.patterns if has_masks(each.row)), key=lambda each: each.row["rank"])
    pairs = [
        (pattern.row["rank"], place, pattern.row, content.images[example["image"]])
        for pattern in masked[:_MOST_MASKS]
        for place, example in enumerate(content.examples(pattern)["best"][:2])
    ]
    return [pair[2:] for pair in sorted(pairs, key=lambda pair: pair[:2])][:_MOST_MASKS]


def _write_pages(templates: jinja2.Environment, content: Content, folder: Path) -> None:
    def write(template: str, file: str, **facts: object) -> None:
        (folder / file).write_text(templates.get_template(template).render(facts), encoding="utf-8")

    card = templates.get_template("parts.html").module.card  # type: ignore[attr-defined]
    cards = [_cards(card, category, len(content.methods) > 1) for category in content.categories.values()]
    packs = Packs.of("cards", len(cards), _MOST_CARD_FILES, _CARDS_AT_ONCE)
    packs.write((html for _, html in cards), folder)
    listing = {"packSize": packs.size, "atOnce": _CARDS_AT_ONCE, "categories": [facts for facts, _ in cards]}
    write("index.html", "index.html", listing=listing, first_cards=[html[""] for _, html in cards[:_CARDS_AT_ONCE]])
    write("page.html", "page.html")
    for audit in content.audits:
        for check in audit.checks:
            for number, findings in list(enumerate(chunks(check.findings, _FINDINGS_A_PAGE)))[1:]:
                file = _findings_page(audit, check, number)
                write("findings.html", file, audit=audit, check=check, number=number, findings=findings)


def _cards(card: Callable[..., str], category: Category, by_method: bool) -> tuple[dict[str, Any], dict[str, str]]:
    """What the category is searched and sorted by; and its card for each choice of method, where "" is all."""
    figures, html = {}, {}
    for method, patterns in category.by_method().items():
        if method and not by_method:
            break
        shown = [pattern for pattern in patterns if pattern.standing != Standing.NOISE]
        shortcuts = [pattern for pattern in shown if pattern.standing == Standing.SHORTCUT]
        html[method] = str(card(category, shown, shortcuts))
        figures[method] = {"f1": shown[0].row["f1"] if shown else None, "patterns": len(shown)}
        figures[method] |= {"shortcuts": len(shortcuts), "images": category.images}
    names = [pattern.row["name"] for pattern in category.patterns if pattern.row["name"]]
    return {"text": " ".join([category.title, *names]), "methods": figures}, html


def _findings_page(audit: Audit, check: Check, number: int) -> str:
    """The overview has the first."""
    return f"findings-{digest(audit.runs[-1].run_id, check.kind)}-{number + 1}.html"


def _address(**subject: object) -> str:
    """Of the page of a `category`, a `pattern` or an `image`. static/common.js has the same."""
    return "page.html?" + (urlencode({name: value for name, value in subject.items() if value is not None}) or "all")


def _templates(content: Content, gallery: Gallery, unconfirmed: bool) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("mining.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
    )
    catalog = content.catalog
    parts = [str(part.folder) for run in catalog.runs for part in (run, *run.scans)]
    facts = {"content": content, "gallery": gallery, "unconfirmed": unconfirmed, "name": catalog.location.name}
    facts |= {"quoted_catalog": shlex.quote(str(catalog.location)), "cleared": CLEARED, "unsure_title": UNSURE}
    # So that a browser does not mix what it has cached of an earlier report with this one.
    facts["version"] = digest(parts, list(map(str, catalog.review_files)), unconfirmed, len(gallery.missing))
    facts |= {"findings_a_page": _FINDINGS_A_PAGE, "cover_tiles": COVER_TILES}
    templates.globals |= facts | {"graphics": graphics, "has_box": has_box, "labelling": labelling}
    templates.globals |= {"question": question, "address": _address, "findings_page": _findings_page}
    templates.filters |= {"digest": digest, "percent": graphics.percent, "thousands": "{:,}".format}

    templates.filters["indented"] = lambda text: json.dumps(json.loads(text or "{}"), indent=2, ensure_ascii=False)
    return templates
