import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from mining.errors import InputError
from mining.grids import Grid, Limits, cut_holes, inputs, lattice, load_grids, mine_grids

SQUARE = np.array([[0, 1], [2, 3]])
LABELLED = Grid(SQUARE, np.array([[4], [5]]), np.array([[6, -1]]))


@pytest.mark.parametrize(
    ("grids", "message"),
    [
        ([], "no grids"),
        ("grids.npz", "load_grids"),
        ([SQUARE, [[1, 2], [3]]], "Grid 1 is ragged"),
        ([[[]]], "empty"),
        ([SQUARE / 2], "must be integers"),
        ([[["a", "b"]]], "must be integers"),
        (SQUARE, "in a list even when alone"),
        ([SQUARE - 2], "from -2 to 1"),
        ([SQUARE + 2**40], "Renumber"),
        ([SQUARE, LABELLED], "Only some grids"),
        ([Grid(SQUARE, LABELLED.horizontal)], "vertical edges is missing"),
        ([Grid(SQUARE, SQUARE, SQUARE)], r"must have shape \(2, 1\)"),
    ],
)
def test_bad_grids_are_refused(grids, message):
    with pytest.raises(InputError, match=message):
        mine_grids(grids, 1)


@pytest.mark.parametrize("support", [0, -1, 3, 1.5, float("nan"), "2"])
def test_impossible_supports_are_refused(support):
    with pytest.raises(InputError, match="give 1 to 2"):
        mine_grids([SQUARE, SQUARE], support)


def test_impossible_settings_are_refused():
    with pytest.raises(InputError, match="budget"):
        mine_grids([SQUARE], budget=0)
    with pytest.raises(InputError, match="threads"):
        mine_grids([SQUARE], threads=0)
    with pytest.raises(InputError, match="limit on work"):
        Limits(work=0)


def test_oversized_input_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(lattice, "MAX_SITES", 100)
    monkeypatch.setattr(inputs, "MAX_FILE_BYTES", 1000)
    np.savez_compressed(tmp_path / "large.npz", np.zeros((20, 20), int))
    with pytest.raises(InputError, match="too large"):
        mine_grids([np.zeros((20, 20), int)])
    with pytest.raises(InputError, match="unpacks to more"):
        load_grids(tmp_path / "large.npz")


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint64, ">i4"])
def test_any_integer_type_and_memory_order_will_do(dtype):
    grid = np.array([[0, 1, 1], [1, 0, 0]])
    assert list(mine_grids([np.asfortranarray(grid.astype(dtype))], 1).patterns) == list(mine_grids([grid], 1).patterns)


def test_masked_cells_are_holes():
    assert len(mine_grids([np.ma.masked_equal([[1, 2, 9]], 9)], 1)) == 1


def test_a_file_holds_grids_stacks_and_edge_labels(tmp_path):
    path = tmp_path / "grids.npz"
    edges = {"many_horizontal": [LABELLED.horizontal] * 2, "many_vertical": [LABELLED.vertical] * 2}
    np.savez(path, one=SQUARE, many=[SQUARE, SQUARE.T], **edges)
    grids = load_grids(path)
    assert list(grids) == ["one", "many[0]", "many[1]"]
    assert not grids["one"].edge_labelled
    assert grids["many[1]"].labels.tolist() == SQUARE.T.tolist()
    assert grids["many[1]"].vertical.tolist() == [[6, -1]]


def test_bad_files_are_refused(tmp_path):
    np.savez(tmp_path / "pickled.npz", np.array([[1, 2], [3]], object))
    np.savez(tmp_path / "floats.npz", board=SQUARE / 2)
    (tmp_path / "text.npz").write_text("1 2\n3 4\n")
    for name, message in [("pickled", "ragged"), ("floats", "'board'"), ("text", "not an .npz"), ("absent", "No such")]:
        with pytest.raises(InputError, match=message):
            load_grids(tmp_path / f"{name}.npz")


@given(arrays(int, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=st.integers(-1, 2)))
def test_holes_are_cut_where_all_eight_neighbours_agree(grid):
    expected = grid.copy()
    for y in range(1, grid.shape[0] - 1):
        for x in range(1, grid.shape[1] - 1):
            if (grid[y - 1 : y + 2, x - 1 : x + 2] == grid[y, x]).all():
                expected[y, x] = -1
    assert cut_holes(grid).tolist() == expected.tolist()
