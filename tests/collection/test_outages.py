"""Only a fault of one file makes an image unreadable."""

import errno
import os
import shutil
from itertools import repeat

import pytest

from mining.collection import UnreadableImage, inspect_collection, read_collection, read_image_bytes
from mining.errors import InputError, Outage

ROOT = "s3://bucket/pets"
TRANSIENT = [(503, "SlowDown"), (500, "InternalError"), (502, "BadGateway"), "reset"]


@pytest.fixture
def pets(s3):
    s3.objects.update({"pets/cat/1.jpg": b"one", "pets/dog/1.jpg": b"two", "pets/dog/2.jpg": b""})
    return s3


@pytest.mark.parametrize("fault", TRANSIENT)
def test_what_passes_is_retried(pets, fault):
    pets.faults = repeat(fault, 2)
    assert len(read_collection(ROOT).images) == 3
    pets.faults = iter([None, fault, fault])
    assert read_image_bytes(ROOT, "cat/1.jpg") == b"one"


@pytest.mark.parametrize("fault", [TRANSIENT[0], "reset", (400, "ExpiredToken"), (403, "AccessDenied")])
def test_what_lasts_is_an_outage(pets, fault):
    for answered, action in enumerate([lambda: read_image_bytes(ROOT, "cat/1.jpg"), lambda: read_collection(ROOT)]):
        pets.faults, pets.requests = iter([None] * answered + [fault] * 99), []
        with pytest.raises(Outage, match=ROOT):
            action()
        assert (len(pets.requests) - answered > 3) == (fault in TRANSIENT)


def test_missing_credentials_are_an_outage(pets, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    for name in "AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE":
        monkeypatch.setenv(name, str(tmp_path / "none"))
    pets.faults = repeat((403, "AccessDenied"))  # as a bucket that is not public answers
    with pytest.raises(Outage, match="credentials"):
        read_image_bytes(ROOT, "cat/1.jpg")


def test_one_absent_object_is_unreadable_but_all_are_an_outage(pets):
    assert read_image_bytes(ROOT, "dog/2.jpg") == b""
    with pytest.raises(UnreadableImage, match="not found"):
        read_image_bytes(ROOT, "cat/2.jpg")
    pets.objects.clear()
    with pytest.raises(Outage, match="gone"):
        read_image_bytes(ROOT, "cat/1.jpg")
    with pytest.raises(InputError, match="does not exist"):
        read_collection(ROOT)


@pytest.mark.parametrize("leaves_mount_point", [False, True])
@pytest.mark.parametrize("way", ["root", "link", "table"])
def test_an_unplugged_drive(tree, tmp_path, way, leaves_mount_point):
    drive = tree("../media/drive/cat/1.jpg").parent / "media/drive"
    source = (
        drive if way == "root" else tree(files={"t.csv": f"path,label\n{drive}/cat/1.jpg,x"} if way == "table" else {})
    )
    if way == "link":
        (source / "cat").symlink_to(drive / "cat")
    collection = read_collection(source)
    assert inspect_collection(collection).images == 1
    shutil.rmtree(drive / "cat" if leaves_mount_point else drive)
    with pytest.raises(Outage, match="gone, empty"):
        inspect_collection(collection)


@pytest.mark.parametrize(
    ("number", "failures", "expected"),
    [(errno.EIO, 1, Outage), (errno.EMFILE, 1, Outage), (errno.ESTALE, 1, None), (errno.EACCES, 1, UnreadableImage)],
)
def test_errors_of_a_local_disk(tree, monkeypatch, number, failures, expected):
    root, stat, errors = tree(files={"1.jpg": "one"}), os.stat, repeat(OSError(number, os.strerror(number)), failures)

    def failing(path, **options):
        if str(path).endswith("1.jpg") and (error := next(errors, None)):
            raise error
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", failing)
    if expected is None:
        assert read_image_bytes(str(root), "1.jpg") == b"one"
    else:
        with pytest.raises(expected, match=os.strerror(number)):
            read_image_bytes(str(root), "1.jpg")
