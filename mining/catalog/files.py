"""The one file system that SQL can reach. It reads the catalog's files, local or remote, and nothing else."""

import threading
from datetime import UTC, datetime
from typing import Any

import fsspec
from upath import UPath


class CatalogFiles(fsspec.AbstractFileSystem):
    """Files go by numbers, which need no quoting and hold no wildcards."""

    protocol = "catalog"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, UPath] = {}
        self._numbers: dict[UPath, str] = {}

    def addresses(self, files: list[UPath]) -> list[str]:
        """Let SQL read these files, and give the names by which it can."""
        for file in files:
            self._files[self._numbers.setdefault(file, str(len(self._numbers)))] = file
        return [f"{self.protocol}://{self._numbers[file]}" for file in files]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": self._file(path).stat().st_size}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # a run's files never change

    def _open(self, path: str, mode: str = "rb", **_: Any) -> "_Reader":
        return _Reader(self._file(path))

    def _file(self, path: str) -> UPath:
        try:
            return self._files[self._strip_protocol(path)]
        except KeyError:
            raise FileNotFoundError(path) from None


class _Reader:
    """DuckDB's threads share a handle, and each seeks and then reads. So each has a position of its own."""

    def __init__(self, file: UPath) -> None:
        self._file, self._size = file, file.stat().st_size
        self._positions: dict[int, int] = {}

    def seek(self, position: int) -> None:
        self._positions[threading.get_ident()] = position

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def read(self, size: int) -> bytes:
        start, end = self.tell(), min(self.tell() + size, self._size)
        # S3 refuses an empty range.
        data = self._file.fs.cat_file(self._file.path, start=start, end=end) if start < end else b""
        self.seek(self.tell() + len(data))
        return data

    def close(self) -> None:
        pass
