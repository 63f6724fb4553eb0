import io
import json

import pytest
from PIL import Image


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
