"""The audit of one source: for each kind of finding, what was checked and what was found."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from mining.catalog.audit.finding import AuditedImages, AuditFinding, Kind
from mining.catalog.audit.labels import copy_findings, copy_pairs, suspect_findings
from mining.catalog.audit.patterns import pattern_findings
from mining.catalog.layout import StoredRun
from mining.catalog.reader import Catalog
from mining.catalog.schema import COPIES_FILE, SUSPECTS_FILE
from mining.catalog.superseding import labelling, question

UNSURE = "Not mined, or too few images to rule out marks, styles and backgrounds"

_IMAGES = """
    SELECT i.* EXCLUDE (attributes, source_id), if(is_reference, reference_root, root) AS root,
        row_number() OVER (ORDER BY is_reference, path) - 1 AS row
    FROM current_images i JOIN runs USING (run_id) WHERE run_id = ? ORDER BY row
"""
_TITLES = {
    Kind.MARK: "Marks",
    Kind.STYLE: "Styles",
    Kind.BACKGROUND: "Backgrounds",
    Kind.SHORTCUT: "Reviewed as shortcuts",
    Kind.LEAK: "Copies across splits",
    Kind.CONFLICT: "Copies across classes",
    Kind.SUSPECT: "Doubtful labels",
}
_SINCE_MINING = {
    Kind.MARK: "were searched only for the marks that were known",
    Kind.STYLE: "were checked only for the styles that were known",
    Kind.SUSPECT: "were not checked",
}


@dataclass(frozen=True)
class Check:
    kind: Kind
    scope: str | None  # what was looked at, in a sentence; None if nothing was
    findings: list[AuditFinding]

    @property
    def title(self) -> str:
        return _TITLES[self.kind]

    @property
    def outcome(self) -> str:
        if not self.findings:
            return "not looked for" if self.scope is None else "none found"
        return f"{len(self.findings):,} found" if self.findings[0].patterns else self.findings[0].count


@dataclass(frozen=True)
class Audit:
    """Of the listed runs that share a source and its labels, oldest first. The newest says which images there are."""

    catalog: Catalog
    runs: list[StoredRun]

    def covers(self, run: StoredRun) -> bool:
        last = self.runs[-1]
        return (run.row["source"], labelling(run), question(run)) == (self.source, labelling(last), question(last))

    @property
    def source(self) -> str:
        return self.runs[-1].row["source"]

    @cached_property
    def images(self) -> AuditedImages:
        return AuditedImages(self.catalog.query(_IMAGES, [self.runs[-1].run_id]).combine_chunks())

    @cached_property
    def findings(self) -> list[AuditFinding]:
        return [
            *pattern_findings(self.catalog, [run.run_id for run in self.runs], self.images),
            *copy_findings(self._copy_pairs, self.images),
            *(suspect_findings(self.catalog, self._label_run.run_id, self.images) if self._label_run else []),
        ]

    @cached_property
    def checks(self) -> list[Check]:
        scopes = self._scopes()
        checks = [Check(kind, scopes.get(kind), [each for each in self.findings if each.kind == kind]) for kind in Kind]
        return [check for check in checks if check.findings or check.kind != Kind.SHORTCUT]

    @property
    def unsure(self) -> list[str]:
        """The categories for which "none found" says little."""
        searched = {
            name
            for run in self.runs
            if _looked_for(run)
            for name in set(run.row["categories"]) - run.category_notes.keys()
        }
        return [name for name in self.images.names if name not in searched] if any(map(_looked_for, self.runs)) else []

    @cached_property
    def _copy_pairs(self) -> pa.Table:
        return copy_pairs(self.catalog, self.images)

    @cached_property
    def _label_run(self) -> StoredRun | None:
        checked = [run for run in self.runs if _has(run, SUSPECTS_FILE) or _looked_for(run).get("labels")]
        return checked[-1] if checked else None

    def _scopes(self) -> dict[Kind, str]:
        stated = next(filter(None, map(_looked_for, reversed(self.runs))), {})
        scopes = {}
        if stated.get("images"):
            whose = "a class's" if self.images.names else "the"
            scopes[Kind.MARK] = (
                f"Searched {stated['images']:,} images for text, logos and stamps. The smallest that this run could "
                f"have seen is {stated['smallest_mark']:.1%} of an image's side high, "
                f"in {stated['fewest_marked']:,} of {whose} searched images."
            )
        elif any(found.kind == Kind.MARK for found in self.findings):
            scopes[Kind.MARK] = "Only large marks that became patterns. Small, faint and rare ones were not looked for."
        if stated.get("styles"):
            scopes[Kind.STYLE] = f"Compared {', '.join(stated['styles'])}."
        if stated.get("backgrounds") and self.images.names:
            scopes[Kind.BACKGROUND] = "Checked whether each pattern lies on the subject or beside it."
        if any(_has(run, COPIES_FILE) for run in self.runs):
            copied = np.union1d(self._copy_pairs["row"], self._copy_pairs["other_row"])
            scopes[Kind.LEAK] = (
                f"Compared {self.images.is_listed.sum():,} images, of which {len(copied):,} have a copy."
            )
            if self.images.names:
                scopes[Kind.CONFLICT] = "Compared the labels of those copies."
        if self._label_run:
            scopes[Kind.SUSPECT] = "Compared each label with what the other images predict."
        if self.runs[-1].scans:
            for kind in scopes.keys() & _SINCE_MINING:
                scopes[kind] += f" Images that an update added {_SINCE_MINING[kind]}."
        return scopes


def audits_of(catalog: Catalog) -> list[Audit]:
    """One for each source, labelling and question: the plain ones first, and of those the most recently mined.

    A run on a model's errors audits nothing. Nothing is read until it is asked for.
    """
    audits: list[Audit] = []
    runs = [run for run in reversed(catalog.runs) if "predictions" not in question(run)]
    for run in sorted(runs, key=lambda run: bool(question(run))):
        if audit := next((audit for audit in audits if audit.covers(run)), None):
            audit.runs.insert(0, run)
        else:
            audits.append(Audit(catalog, [run]))
    return audits


def _looked_for(run: StoredRun) -> dict[str, Any]:
    return json.loads(run.row.get("audit") or "{}")


def _has(run: StoredRun, file: str) -> bool:
    return any(file in stored.files for stored in (run, *run.scans))
