"""Checking and reading the grids that users bring."""

import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mining.errors import InputError

HOLE = -1
NO_EDGE = -1
MAX_LABEL = 2**31 - 2
MAX_FILE_BYTES = 2**30
EDGE_SUFFIXES = ("_horizontal", "_vertical")


@dataclass(frozen=True, eq=False)
class Grid:
    """Node labels of shape (h, w), with optional edge labels. -1 marks a hole or a missing edge.

    `horizontal[y, x]`, of shape (h, w - 1), joins a cell to the one on its right, and `vertical[y, x]`, of shape
    (h - 1, w), to the one below. Without them, every two neighbouring nodes share an unlabelled edge.
    """

    labels: np.ndarray
    horizontal: np.ndarray | None = None
    vertical: np.ndarray | None = None

    @property
    def edge_labelled(self) -> bool:
        return self.horizontal is not None or self.vertical is not None


GridsLike = Iterable[Grid | ArrayLike]


def checked_grids(grids: GridsLike) -> list[Grid]:
    if not isinstance(grids, Iterable) or isinstance(grids, str):
        raise InputError("Pass a list of grids, each a 2-D array of integers. To read a file, use load_grids.")
    checked = [checked_grid(grid, f"Grid {number}") for number, grid in enumerate(grids)]
    if not checked:
        raise InputError("There are no grids. Pass at least one 2-D array of integers.")
    if len({grid.edge_labelled for grid in checked}) > 1:
        raise InputError("Only some grids have edge labels. Give them for every grid or for none.")
    return checked


def checked_grid(grid: Grid | ArrayLike, name: str) -> Grid:
    labels = _label_array(grid.labels if isinstance(grid, Grid) else grid, name)
    if labels.size == 0:
        raise InputError(f"{name} is empty. A grid needs at least one cell.")
    if labels.ndim != 2:
        raise InputError(f"{name} has shape {labels.shape}. Each grid must be a 2-D array, in a list even when alone.")
    if not (isinstance(grid, Grid) and grid.edge_labelled):
        return Grid(labels)
    height, width = labels.shape
    return Grid(
        labels,
        _edge_array(grid.horizontal, (height, width - 1), f"{name}'s array of horizontal edges"),
        _edge_array(grid.vertical, (height - 1, width), f"{name}'s array of vertical edges"),
    )


def _edge_array(values: ArrayLike | None, shape: tuple[int, int], name: str) -> np.ndarray:
    if values is None:
        raise InputError(f"{name} is missing. Give both horizontal and vertical edge labels, or neither.")
    edges = _label_array(values, name)
    if edges.shape != shape:
        raise InputError(f"{name} has shape {edges.shape}, but must have shape {shape}.")
    return edges


def _label_array(values: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} is ragged. Make its rows equally long, padding them with -1 (a hole).") from None
    if array.size and array.dtype.kind not in "iub":
        raise InputError(
            f"{name} holds {array.dtype} values, but labels must be integers. Convert it with astype(int)."
        )
    if array.size and (array.min() < HOLE or (array.itemsize >= 4 and array.max() > MAX_LABEL)):
        raise InputError(
            f"{name} holds labels from {array.min()} to {array.max()}. "
            f"Renumber them to lie between 0 and {MAX_LABEL}; -1 marks a hole or a missing edge."
        )
    labels = array.astype(np.int32, copy=False)
    return np.where(values.mask, np.int32(HOLE), labels) if isinstance(values, np.ma.MaskedArray) else labels


def load_grids(path: str | Path) -> dict[str, Grid]:
    """The grids of an .npz file by name. A 2-D array is a grid, and a 3-D array a stack of grids.

    The edge labels of an array `NAME`, if any, are the arrays `NAME_horizontal` and `NAME_vertical`.
    """
    arrays = _read_arrays(Path(path))
    edge_names = {name + suffix for name in arrays for suffix in EDGE_SUFFIXES}
    grids = {}
    for name, labels in arrays.items():
        if name in edge_names:
            continue
        edges = [arrays.get(name + suffix) for suffix in EDGE_SUFFIXES]
        if labels.ndim != 3 or labels.size == 0:
            grids[name] = Grid(labels, *edges)
            continue
        if any(stack is not None and stack.shape[:1] != labels.shape[:1] for stack in edges):
            raise InputError(f"{name!r} is a stack of {len(labels)} grids, so its edge labels must be stacks as long.")
        for layer, grid in enumerate(labels):
            grids[f"{name}[{layer}]"] = Grid(grid, *(None if stack is None else stack[layer] for stack in edges))
    return {name: checked_grid(grid, f"Grid {name!r}") for name, grid in grids.items()}


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            too_large = sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES
        with np.load(path, allow_pickle=False) as archive:
            arrays = {} if too_large else {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not an .npz file of integer arrays ({error}). Save it with numpy.savez(path, *grids): "
            "a ragged grid, or grids of several sizes in one array, cannot be read."
        ) from error
    if too_large:
        raise InputError(f"{path} unpacks to more than {MAX_FILE_BYTES >> 30} GiB. Mine a sample of its grids.")
    return arrays
