"""A catalog from someone else makes Fieldmark contact nothing."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import mining
from mining import InputError
from mining.catalog.pictures import Pictures
from mining.catalog.trust import may_open
from mining.io.storage import absolute


@pytest.mark.parametrize(
    ("named", "from_disk", "from_bucket"),
    [
        ("/data/birds", True, True),
        ("/data/12:30/a::b", True, True),
        ("C:/data/birds", True, True),
        ("file:///data/birds", True, True),
        ("s3://ours/birds", False, True),
        ("s3://ours/tables/../birds/1.jpg", False, True),
        ("s3://ours-too/birds", False, False),
        ("s3://ours/../theirs/birds", False, False),
        ("s3://theirs/../ours/birds", False, False),
        ("s3://ours/a.zip::https://example.invalid/a.zip", False, False),
        ("gs://ours/birds", False, False),
        ("HTTP://example.invalid/birds", False, False),
        ("http:/example.invalid/birds", False, False),
        ("s3::theirs", False, False),
        ("simplecache::https://example.invalid/birds", False, False),
        ("file:///a.zip::https://example.invalid/a.zip", False, False),
        (r"\\server\share", False, False),
    ],
)
def test_only_this_machine_and_the_catalogs_own_store_may_be_opened(named, from_disk, from_bucket):
    assert may_open(absolute("/data/catalog"), named) == from_disk
    assert may_open(absolute("s3://ours/catalog"), named) == from_bucket


@pytest.fixture
def server(shelf):
    """The shelf's pictures on a local web server, which records what it is asked."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            server.requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=shelf.home)) as server:
        server.requests, server.photos = [], f"http://127.0.0.1:{server.server_port}/photos"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("column", ["root", "reference_root"])
def test_a_remote_root_is_contacted_only_on_the_users_word(column, shelf, server, tmp_path_factory):
    boxes, away = {("cat-1", "cat/0.jpg"): [(0, 0, 50, 50)]}, tmp_path_factory.mktemp("away")
    images = shelf.add_run("run", 1, boxes).query("FROM images")
    rows = [row | {"is_reference": column == "reference_root"} for row in images.to_pylist()]
    named = {"source": server.photos, "reference": server.photos, column: server.photos}
    tables = {"images.parquet": (images.schema, rows)}
    catalog = shelf.add_run("run", 1, boxes, tables=tables, to=away / "a/b/c/catalog", **named)

    assert "<img" not in catalog._repr_html_()
    assert "not contacted" in mining.write_report(catalog, away / "report").read_text()
    with pytest.raises(InputError, match="--images"):
        mining.export(catalog, "crops", away / "crops")
    with pytest.raises(InputError, match="--images"):
        mining.write_sheet(catalog, "cat-1", away / "sheet.png")
    with pytest.raises(InputError, match="Only the catalog names"):
        Pictures(catalog).root(rows[0])
    assert server.requests == []

    assert list(mining.export(catalog, "crops", away / "crops", images=server.photos).rglob("*.jpg"))
    assert "/photos/cat/0.jpg" in server.requests


def test_remote_weights_are_not_fetched_and_other_weights_are_not_loaded(tiles, tiny, server, tmp_path, monkeypatch):
    [run] = mining.mine(tiles, tmp_path / "catalog", category="0000", **tiny).runs
    table = pq.read_table(file := Path(run.folder, "run.parquet"))
    (tmp_path / "other.safetensors").write_bytes(b"not the weights that were mined with")
    monkeypatch.setattr("mining.features.backbone._load", lambda *_: pytest.fail("weights were loaded"))
    for weights, message in (f"{server.photos}/cat/0.jpg", "--weights"), (tmp_path / "other.safetensors", "not those"):
        settings = json.loads(run.row["settings"])
        settings["backbone"]["weights"] = str(weights)
        edited = table.to_pylist()[0] | {"settings": json.dumps(settings)}
        pq.write_table(table.from_pylist([edited], table.schema), file)
        with pytest.raises(InputError, match=message):
            mining.match(tmp_path / "catalog", tiles / "0000/0000.jpg")
    assert server.requests == []


def test_a_path_that_is_a_uri_is_not_opened(shelf, one_run, monkeypatch):
    opened = []
    monkeypatch.setattr("mining.catalog.pictures.read_image_bytes", lambda root, path: opened.append(path) or b"")
    image = one_run.query("FROM images").to_pylist()[0] | {"path": "s3://theirs/1.jpg"}
    for pictures in Pictures(one_run), Pictures(one_run, shelf.source):
        with pytest.raises(InputError, match=r"Only the catalog names s3://theirs/1\.jpg"):
            pictures.root(image)
    assert opened == []


def test_a_run_lists_only_files_of_its_own_folder(shelf, one_run, server):
    marker = shelf.location / "runs/run/finished.json"
    content = json.loads(marker.read_text())
    for name in f"{server.photos}/cat/0.jpg", "../../fieldmark.json", str(marker):
        marker.write_text(json.dumps(content | {"files": [*content["files"], name]}))
        with pytest.raises(InputError, match="outside its folder"):
            shelf.open()
    assert server.requests == []
