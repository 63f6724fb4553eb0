import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from PIL import Image

from mining.collection.containers import memory
from mining.io import outages


@pytest.fixture
def tree(tmp_path):
    """Writes files into a fresh folder and returns it. A bare name becomes a 40 x 20 image."""
    root = tmp_path / "source"
    root.mkdir()
    picture = io.BytesIO()
    Image.new("RGB", (40, 20), "red").save(picture, "JPEG")

    def write(*images, files=None):
        for name, content in {**dict.fromkeys(images, picture.getvalue()), **(files or {})}.items():
            text = json.dumps(content) if isinstance(content, dict) else content
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return root

    return write


@pytest.fixture
def column():
    """One column of a collection, by path."""
    return lambda collection, name="categories": {row["path"]: row[name] for row in collection.images.to_pylist()}


class _ObjectStore(BaseHTTPRequestHandler):
    """As much of S3 as reading needs, for one bucket. `server.faults` are answered first, one a request."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        key, query = unquote(url.path).lstrip("/").partition("/")[2], parse_qs(url.query)
        server.requests.append(key)
        if fault := next(server.faults, None):
            if fault == "reset":
                self.close_connection = True
                return None
            return self.answer(
                fault[0], f"<Error><Code>{fault[1]}</Code><Message>{fault[1]}</Message></Error>".encode()
            )
        if not key:
            return self.answer(200, self.listing(query.get("prefix", [""])[0], "delimiter" in query).encode())
        if key not in server.objects:
            return self.answer(404, b"<Error><Code>NoSuchKey</Code></Error>")
        first, last = self.headers.get("Range", f"bytes=0-{2**40}")[6:].split("-")
        return self.answer(200, server.objects[key][int(first) : int(last) + 1])

    do_HEAD = do_GET

    def listing(self, prefix, is_shallow):
        keys = [key for key in self.server.objects if key.startswith(prefix)]
        deep = [key for key in keys if is_shallow and "/" in key[len(prefix) :]]
        folders = {key[: key.index("/", len(prefix)) + 1] for key in deep}
        entries = [f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>" for folder in folders]
        for key in set(keys).difference(deep):
            entries.append(f"<Contents><Key>{key}</Key><Size>{len(self.server.objects[key])}</Size></Contents>")
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>"

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.server.bytes_sent += len(body)
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def s3(monkeypatch):
    """A server on loopback whose `objects` lie under s3://bucket/. The client's own retries are turned off."""
    from s3fs import S3FileSystem

    server = ThreadingHTTPServer(("127.0.0.1", 0), _ObjectStore)
    server.objects, server.requests, server.faults, server.bytes_sent = {}, [], iter(()), 0
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
    settings = {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "EC2_METADATA_DISABLED": "true", "MAX_ATTEMPTS": "1"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setattr(S3FileSystem, "retries", 1)
    monkeypatch.setattr(outages, "_WAITS", (0, 0, 0))
    S3FileSystem.clear_instance_cache()
    yield server
    S3FileSystem.clear_instance_cache()
    server.shutdown()
    server.server_close()


@pytest.fixture
def as_new_process():
    def forget():
        memory.BLOCKS.clear()
        memory.INDEXES.clear()

    forget()
    return forget
