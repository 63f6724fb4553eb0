"""Whole-file writes."""

import os
from unittest.mock import DEFAULT, Mock

import pytest
from upath import UPath

from mining.io import storage


@pytest.mark.parametrize("refusals", [2, 9])
def test_on_windows_a_file_is_replaced_once_its_reader_closes_it(tmp_path, monkeypatch, refusals):
    (file := UPath(tmp_path, "entry")).write_bytes(b"old")
    monkeypatch.setattr(storage, "sys", Mock(platform="win32"))
    monkeypatch.setattr(storage, "_WAITS_FOR_A_READER", (0, 0, 0))
    monkeypatch.setattr(os, "replace", Mock(wraps=os.replace, side_effect=[PermissionError] * refusals + [DEFAULT]))
    if refusals == 2:
        storage.write_whole(file, b"new")
    else:
        with pytest.raises(PermissionError):
            storage.write_whole(file, b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"new" if refusals == 2 else b"old"]
