"""Which patterns have a box that is worth drawing or exporting."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from mining.catalog.findings import Findings
from mining.catalog.pictures import Row


def has_box(pattern: Row) -> bool:
    """A pattern of the kind "style", which may be a border, is a measure of the whole image."""
    return pattern["kind"] != "style"


def without_styles(findings: Findings) -> Findings:
    patterns = findings.patterns.filter(pa.array(map(has_box, findings.patterns.to_pylist()), pa.bool_()))
    instances = findings.instances.filter(pc.is_in(findings.instances["pattern_id"], patterns["pattern_id"]))
    return replace(findings, patterns=patterns, instances=instances)
