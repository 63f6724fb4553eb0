"""Long lists as a bounded number of script files. A page opened from disk can load scripts, but fetch nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

DATA_FOLDER = "data"


@dataclass(frozen=True)
class Packs:
    """Item n of the list is in the file NAME-(n // size).js."""

    name: str
    size: int

    @staticmethod
    def of(name: str, items: int, most_files: int, least_size: int = 1) -> "Packs":
        return Packs(name, max(-(-items // most_files), least_size))

    def write(self, items: Iterable[object], report: Path) -> None:
        remaining = iter(items)
        for number in count():
            if not (pack := list(islice(remaining, self.size))):
                break
            write_script(f"{self.name}-{number}", pack, report)


def write_script(name: str, value: object, report: Path) -> None:
    """`receive` is in static/common.js."""
    script = b'receive("%s", %s);\n' % (name.encode(), msgspec.json.encode(value))
    (report / DATA_FOLDER / f"{name}.js").write_bytes(script)


class Lists:
    """The rows of each number below `count`, in a table whose first column holds those numbers in order."""

    def __init__(self, table: pa.Table, count: int) -> None:
        self._rest = table.remove_column(0)
        self._starts = np.searchsorted(table[0].to_numpy(), np.arange(count + 1))

    def span(self, number: int) -> tuple[int, int]:
        return self._starts[number], self._starts[number + 1]

    def of(self, number: int) -> pa.Table:
        return self._rest[slice(*self.span(number))]


class JsonLists:
    """As `Lists`, where the second column holds each row as JSON. Python never sees the single rows."""

    def __init__(self, table: pa.Table, count: int) -> None:
        self._texts, self._lists = table[1], Lists(table, count)

    def of(self, number: int) -> msgspec.Raw:
        texts = self._texts[slice(*self._lists.span(number))].combine_chunks()
        joined = pc.binary_join(pa.ListArray.from_arrays(np.array([0, len(texts)], np.int32), texts), ",")
        return msgspec.Raw(f"[{joined[0].as_py()}]")
