"""Zip and tar archives as read-only folders."""

import lzma
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from mining.collection.containers.indexes import load_index, save_index
from mining.collection.containers.inflating import INFLATION_LIMIT, check_inflation, inflated, inflates_too_far
from mining.collection.containers.ranges import ReadRange, StoredFile, as_stream, buffered
from mining.collection.files import is_image_name, printable
from mining.errors import InputError
from mining.io.outages import FileFault

_INDEX_BYTES_A_MEMBER = 300
_KEPT_BELOW = 2048  # bytes
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field
_UTF8_NAME, _ENCRYPTED = 0x800, 0x1


class Member(NamedTuple):
    start: int
    size: int
    packed_size: int = 0
    crc: int | None = None  # only in a zip
    is_deflated: bool = False
    content: bytes | None = None  # of a small label file, kept from the pass over the headers


@dataclass
class Archive:
    members: dict[str, Member]
    read_range: ReadRange
    reader_bytes: int = 0

    @property
    def memory(self) -> int:
        kept = sum(len(member.content or b"") for member in self.members.values())
        return self.reader_bytes + kept + len(self.members) * _INDEX_BYTES_A_MEMBER

    @cached_property
    def folders(self) -> dict[str, set[str]]:
        """The names in each folder. The top one is ""."""
        folders: dict[str, set[str]] = {"": set()}
        for path in self.members:
            while path:
                path, _, name = path.rpartition("/")
                folders.setdefault(path, set()).add(name)
        return folders

    def size(self, name: str) -> int:
        if name not in self.members:
            raise FileNotFoundError(name)
        return self.members[name].size

    def read(self, name: str, limit: int) -> bytes:
        """At most the first `limit` bytes of a member."""
        size, member = min(self.size(name), limit), self.members[name]
        if member.content is not None:
            return member.content[:size]
        return self.read_range(member.start, size) if member.crc is None else self._unzip(member, size)

    def _unzip(self, member: Member, size: int) -> bytes:
        if inflates_too_far(member.packed_size, member.size):
            raise FileFault(f"inflates too far: {INFLATION_LIMIT}")
        wanted = member.packed_size if size == member.size else min(member.packed_size, 2 * size + 1024)
        data = self.read_range(member.start, wanted + 512)  # One request nearly always holds the header too.
        try:
            offset = _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(data))
            data = data[offset : offset + wanted] if offset <= 512 else self.read_range(member.start + offset, wanted)
            # The stated size bounds the output, whatever the data would inflate to.
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size + 1) if member.is_deflated else data
        except (struct.error, zlib.error) as error:
            raise FileFault("damaged in its archive") from error
        if size == member.size and zlib.crc32(data) != member.crc:
            raise FileFault("damaged in its archive")
        return data[:size]


def open_archive(file: StoredFile, to_list: bool) -> Archive:
    """Reads a zip's directory, or all the headers of a tar. Unless it is `to_list` it, a stored index will do."""
    if not to_list and not file.location.lower().endswith(".zip") and (index := load_index(file)):
        return Archive({name: Member(*place) for name, place in index.items()}, file.read)
    try:
        return _open_zip(file) if file.location.lower().endswith(".zip") else _open_tar(file)
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except (
        *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
        *(EOFError, NotImplementedError, OSError, RecursionError, ValueError),
    ) as error:
        raise InputError(f"{printable(file.location)} is not a whole archive ({error}). Copy it again.") from error


def _member_name(stated: str) -> str:
    parts = printable(stated).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))


def _open_zip(file: StoredFile) -> Archive:
    members = {}
    for entry in zipfile.ZipFile(as_stream(file.read, file.size)).infolist():
        name, is_deflated = entry.filename, entry.compress_type == zipfile.ZIP_DEFLATED
        if name.endswith(("/", "\\")):
            continue
        if entry.flag_bits & _ENCRYPTED or not (is_deflated or entry.compress_type == zipfile.ZIP_STORED):
            raise InputError(f"{file.location} is encrypted, or packed by another method than Deflate. Unpack it.")
        if not entry.flag_bits & _UTF8_NAME:
            with suppress(UnicodeError):  # macOS writes UTF-8 without saying so.
                name = name.encode("cp437").decode()
        member = Member(entry.header_offset, entry.file_size, entry.compress_size, entry.CRC, is_deflated)
        members[_member_name(name)] = member
    check_inflation(file, file.size, sum(member.size for member in members.values()))
    return Archive(members, file.read)


def _open_tar(file: StoredFile) -> Archive:
    compressed = inflated(file)
    read, reader_bytes = compressed or (file.read, 0)
    read_in_order = buffered(read if compressed else partial(file.read, in_order=True))
    members = _tar_members(read_in_order)
    if not compressed:
        save_index(file, {name: member[:2] for name, member in members.items()})
    return Archive(members, read, reader_bytes)


def _tar_members(read: ReadRange, is_inner: bool = False) -> dict[str, Member]:
    members, links = {}, {}
    for entry in _tar_entries(read):
        name, start = _member_name(entry.name), entry.offset_data
        if entry.isreg() and name.lower().endswith(".tar") and not is_inner:  # ImageNet has one for each class.
            for path, member in _tar_members(partial(_read_within, read, start, entry.size), is_inner=True).items():
                members[f"{name}/{path}"] = member._replace(start=start + member.start)
        elif entry.isreg() and not entry.issparse():
            keep = entry.size < _KEPT_BELOW and not is_image_name(name)
            members[name] = Member(start, entry.size, content=read(start, entry.size) if keep else None)
        elif entry.islnk() or entry.issym():
            folder = posixpath.dirname(name) if entry.issym() else ""
            links[name] = _member_name(posixpath.normpath(posixpath.join(folder, entry.linkname)))
    # A link that leads out of the archive is never followed. It reads as an empty file.
    members.update({name: members.get(target, Member(0, 0)) for name, target in links.items()})
    return members


def _read_within(read: ReadRange, first: int, length: int, start: int, size: int) -> bytes:
    return read(first + start, max(min(size, length - start), 0))


def _tar_entries(read: ReadRange) -> Iterator[tarfile.TarInfo]:
    stream = as_stream(read)
    while True:
        archive = tarfile.TarFile(fileobj=stream, encoding="utf-8")
        while entry := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            yield entry
        # tarfile also ends quietly at a damaged or missing header, and at the first of several joined archives.
        rest = read(archive.offset, 4 * tarfile.RECORDSIZE)
        padding = len(rest) - len(rest.lstrip(b"\0"))
        if padding < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it is cut short or damaged")
        if padding == len(rest):
            return
        stream.seek(archive.offset + padding - padding % tarfile.BLOCKSIZE)
