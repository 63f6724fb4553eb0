import csv
import io
import json
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask

import mining
from mining import Catalog, InputError
from mining.catalog.spreadsheet import write_csv


def test_tables_are_plain_parquet(mined):
    catalog = mined()
    stored = pq.read_table(catalog.runs[0].folder.path + "/occurrences-00000.parquet")
    counts = catalog.query("SELECT pattern_id, count(*) FROM occurrences GROUP BY 1")
    assert dict(zip(*counts.to_pydict().values(), strict=True)) == Counter(stored["pattern_id"].to_pylist())
    with duckdb.connect() as plain:
        [(count,)] = plain.sql(f"SELECT count(*) FROM '{catalog.location}/runs/*/patterns.parquet'").fetchall()
    assert count == len(catalog.patterns(unconfirmed=True))


def test_images_has_one_row_an_image_from_the_newest_run(two_methods):
    images = two_methods.query("FROM images")
    assert len(images) == len(images["image_id"].unique()) == 144
    assert images["run_id"].unique().to_pylist() == [two_methods.runs[-1].run_id]


def test_look_ups_agree_with_a_filter(mined):
    catalog = mined()
    everything = catalog.occurrences().to_pylist()
    first = everything[0]
    by_pattern = [row for row in everything if row["pattern_id"] == first["pattern_id"]]
    assert catalog.occurrences(pattern=first["pattern_id"][:9].upper()).to_pylist() == by_pattern
    by_image = [row for row in everything if row["path"] == first["path"]]
    assert catalog.occurrences(image=first["path"]).to_pylist() == by_image
    assert catalog.occurrences(image=first["image_id"]).to_pylist() == by_image
    with pytest.raises(InputError, match="No pattern has the id"):
        catalog.pattern("wing")


@pytest.mark.parametrize(
    "statement",
    [
        "COPY patterns TO 'out.csv'",
        "SELECT 1; COPY patterns TO 'out.csv'",
        "DROP VIEW patterns",
        "DELETE FROM runs",
        "ATTACH 'out.db'",
        "SET enable_external_access = true",
        "EXPLAIN ANALYZE COPY patterns TO 'out.csv'",
        "FROM enable_profiling(save_location = 'out.json', format = 'json')",
        "FROM enable_logging(storage = 'file', storage_path = 'out')",
        "FROM read_text('private.txt')",
        "FROM read_csv('catalog://../private.txt')",
    ],
)
def test_sql_reaches_nothing_but_the_tables(statement, copied, tmp_path, monkeypatch, contents):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.txt").write_text("private")
    before, catalog = contents(tmp_path), Catalog.open(copied)
    with pytest.raises(InputError):
        catalog.query(statement)
    assert len(catalog.query("FROM runs")) == 1
    assert contents(tmp_path) == before


def test_odd_names_stay_text(odd, fieldmark):
    assert odd.catalog.categories() == odd.names
    for name in odd.names:
        rows = json.loads(fieldmark("patterns", odd.catalog.location, "--category", name, "--json"))
        assert {row["category"] for row in rows} == {name}
    cells = {
        row["category"] for row in csv.DictReader(io.StringIO(fieldmark("patterns", odd.catalog.location, "--csv")))
    }
    assert "'=1+1" in cells


@given(st.lists(st.text("=+-@\t\r\n ,\"'a", min_size=1), min_size=1))
def test_csv_cells_come_back_and_are_no_formulas(texts):
    write_csv(pa.table({"text": texts}), stream := io.StringIO(newline=""))
    stream.seek(0)
    for text, (cell,) in zip(texts, list(csv.reader(stream))[1:], strict=True):
        assert cell in (text, f"'{text}")
        assert not cell.lstrip().startswith(("=", "+", "-", "@"))


def test_json_has_numbers_for_sums_and_an_array_for_nothing(mined, fieldmark):
    location = mined().location
    sums = "SELECT sum(1) AS images, 0.5 AS half, 'nan'::FLOAT AS unknown FROM images"
    assert json.loads(fieldmark("query", location, sums, "--json")) == [{"images": 144, "half": 0.5, "unknown": None}]
    assert json.loads(fieldmark("query", location, "FROM images LIMIT 0", "--json")) == []
    assert len(json.loads(fieldmark("query", location, "FROM range(25000)", "--json"))) == 25000


def test_a_catalog_serves_threads_and_pickles(mined):
    catalog = pickle.loads(pickle.dumps(mined()))
    with ThreadPoolExecutor(4) as pool:
        assert all(table == mined().patterns() for table in pool.map(lambda _: catalog.patterns(), range(8)))


def test_wildcards_and_quotes_in_the_location(copied, mined):
    moved = copied.rename(copied.with_name("it's [a] *?"))
    assert Catalog.open(moved).patterns() == mined().patterns()


def test_a_catalog_on_an_object_store(mined, tmp_path):
    remote = mining.merge([mined()], f"memory://{tmp_path.name}/catalog")
    assert remote.occurrences() == mined().occurrences()


def test_the_notebook_display_has_crops_and_escapes_names(odd):
    page = odd.catalog._repr_html_()
    assert "data:image/jpeg" in page
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_reading_commands_import_neither_torch_nor_ray(mined, tmp_path):
    location = str(mined().location)
    commands = [
        ["--help"],
        ["patterns", location],
        ["query", location, "FROM links"],
        ["report", location, "--out", str(tmp_path / "report")],
        ["export", location, "--format", "coco", "--out", str(tmp_path / "boxes.json")],
        ["merge", location, "--out", str(tmp_path / "merged")],
    ]
    script = (
        f"import sys; from ray_jobs.cli import app; [app(words, standalone_mode=False) for words in {commands}]; "
        "print({'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "set()"


def test_links_join_the_methods_that_box_the_same_place(mined, aquarium, tmp_path):
    """Mined apart, as on two machines that keep the images in different folders."""
    elsewhere = mining.mine(
        shutil.copytree(aquarium.folder, tmp_path / "fish"), tmp_path / "filters", method="patternnet"
    )
    catalog = mining.merge([mined(), mined("upm"), elsewhere], tmp_path / "merged")
    patterns = {row["pattern_id"]: row | {"boxes": {}} for row in catalog.patterns(unconfirmed=True).to_pylist()}
    for row in catalog.occurrences().to_pylist():
        pattern = patterns[row["pattern_id"]]
        if pattern["category"] in (None, row["path"].partition("/")[0]):
            pattern["boxes"][row["path"]] = [[row["x"], row["y"], row["width"], row["height"]]]

    expected = set()
    for one, other in permutations(patterns.values(), 2):
        if one["method"] != other["method"] and len({one["category"], other["category"]} - {None}) == 1:
            both = one["boxes"].keys() & other["boxes"].keys()
            same = sum(mask.iou(one["boxes"][path], other["boxes"][path], [0]).item() > 0.5 for path in both)
            if same > len(one["boxes"]) / 2:
                expected |= set(permutations([one["pattern_id"], other["pattern_id"]]))
    assert {(row["pattern_id"], row["other_pattern_id"]) for row in catalog.query("FROM links").to_pylist()} == expected
    assert ("patternnet", "vigmm-parm") in {
        (patterns[one]["method"], patterns[other]["method"]) for one, other in expected
    }


def test_columns_of_one_name_are_both_in_the_json(mined, fieldmark):
    joined = "FROM occurrences o JOIN images i USING (image_id) ORDER BY score DESC, pattern_id, image_id"
    rows = json.loads(fieldmark("query", mined().location, f"SELECT * {joined}", "--json"))
    named = mined().query(f"SELECT o.width AS box, i.width AS image {joined}")
    assert [row["width"] for row in rows] == pytest.approx(named["box"].to_pylist())
    assert [row["width_1"] for row in rows] == named["image"].to_pylist()
