"""Images in a column of a Parquet file. Each is a member called COLUMN/ROW, or COLUMN/ROW-NAME."""

import posixpath
import re
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from mining.collection.containers.inflating import check_inflation
from mining.collection.containers.memory import BLOCKS, MemoryCache
from mining.collection.containers.ranges import StoredFile, as_stream
from mining.errors import InputError
from mining.io.outages import FileFault

_MEMBER = re.compile(r"(?P<column>.+)/(?P<row>\d+)(?:-[^/]*)?", re.DOTALL)
_BATCH_BYTES, _BATCH_ROWS = 16 * 2**20, 256

# A row group can be read only from its start, and pandas puts a million rows in one. So readers stay open.
_cursors = MemoryCache(4)


def member_name(column: str, row: int, stated_path: str | None) -> str:
    name = posixpath.basename((stated_path or "").replace("\\", "/"))
    return f"{column}/{row:07}-{name}" if name else f"{column}/{row:07}"


class ParquetImages:
    def __init__(self, file: StoredFile) -> None:
        self._file, self._metadata = file, None
        try:
            self._metadata = metadata = self.open().metadata
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{file.location} cannot be read as a table ({error}).") from error
        self._groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        self._first_rows = [0, *accumulate(group.num_rows for group in self._groups)]
        check_inflation(file, file.size, sum(group.total_byte_size for group in self._groups))
        self.memory = 10 * metadata.serialized_size

    def open(self) -> pq.ParquetFile:
        stream = as_stream(self._file.read, self._file.size)
        return pq.ParquetFile(stream, metadata=self._metadata, pre_buffer=False, buffer_size=2**20)

    def size(self, name: str) -> int:
        return self._cell(name).size

    def read(self, name: str, limit: int) -> bytes:
        return self._cell(name)[:limit].to_pybytes()

    def _cell(self, name: str) -> pa.Buffer:
        member = _MEMBER.fullmatch(name)
        if not member or (row := int(member["row"])) >= self._first_rows[-1]:
            raise FileNotFoundError(name)
        group = bisect_right(self._first_rows, row) - 1
        number, index = divmod(row - self._first_rows[group], self._batch_rows(group))
        key = self._file, member["column"], group
        cursor = partial(_Cursor, key, partial(self._batches, member["column"], group))
        cells = BLOCKS.get((*key, number), lambda: _cursors.get(key, cursor, lambda _: 1).batch(number), _bytes_of)
        if not cells[index].is_valid:
            raise FileNotFoundError(name)
        return cells[index].as_buffer()

    def _batch_rows(self, group: int) -> int:
        rows, size = self._groups[group].num_rows, self._groups[group].total_byte_size
        return min(max(_BATCH_BYTES * rows // max(size, 1), 1), _BATCH_ROWS)

    def _batches(self, column: str, group: int) -> Iterator[pa.Array]:
        try:
            for batch in self.open().iter_batches(self._batch_rows(group), [group], [column], use_threads=False):
                cells = batch[column]
                yield cells.field("bytes") if pa.types.is_struct(cells.type) else cells
        except (pa.ArrowException, KeyError, OSError) as error:
            raise FileFault(f"its row group is damaged ({' '.join(str(error).split())[:100]})") from error


class _Cursor:
    """Reads one row group's batches in order, and caches those that it passes."""

    def __init__(self, key: tuple, batches: Callable[[], Iterator[pa.Array]]) -> None:
        self._key, self._start = key, batches
        self._batches: Iterator[tuple[int, pa.Array]] = iter(())
        self._next = float("inf")
        self._lock = threading.Lock()

    def batch(self, wanted: int) -> pa.Array:
        with self._lock:
            if (passed := BLOCKS.peek((*self._key, wanted))) is not None:  # while this thread waited
                return passed
            if wanted < self._next:
                self._batches = enumerate(self._start())
            self._next = float("inf")  # After a failure, start again.
            for number, cells in self._batches:
                BLOCKS.put((*self._key, number), cells, _bytes_of(cells))
                if number == wanted:
                    self._next = number + 1
                    return cells
            raise FileFault("its row group is cut short")


def _bytes_of(cells: pa.Array) -> int:
    return cells.get_total_buffer_size()
