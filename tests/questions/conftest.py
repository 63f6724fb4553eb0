import csv

import pytest


@pytest.fixture
def write_csv(tmp_path):
    def write(header, rows, name="labels.csv"):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header.split(), *rows])
        return tmp_path / name

    return write
