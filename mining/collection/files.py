"""What the name of a file says about it."""

import posixpath
import re

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".mpo", ".png", ".apng", ".gif", ".webp", ".avif", ".heic"),
    *(".heif", ".hif", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k"),
)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".mts", ".3gp", ".flv")
UNREAD_PICTURE_SUFFIXES = (
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2", ".jxl", ".svg", ".psd", ".dcm", ".exr"),
)
UNREAD_CONTAINER_SUFFIXES = (".7z", ".rar", ".zst", ".arrow", ".tfrecord", ".tfrec", ".rec", ".mdb", ".h5", ".npz")

_PAPERWORK = re.compile(
    r"(?:^|/)(?:readme|licen[cs]e|copying|notice|citation|changelog|attribution|credits|md5sums|sha\d+sums)[^/]*$"
    r"|\.(?:md|rst|html?|log|py|ipynb|sh|md5|sha\d+|bib|cache|pt|pth|ckpt|onnx|safetensors)$",
    re.IGNORECASE,
)


def is_image_name(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def is_archive_name(path: str) -> bool:
    return path.lower().endswith(ARCHIVE_SUFFIXES)


def is_other_media(path: str) -> bool:
    """Videos, pictures that cannot be decoded, and the notes that photo editors keep on a picture."""
    return path.lower().endswith((*VIDEO_SUFFIXES, *UNREAD_PICTURE_SUFFIXES, ".xmp", ".aae"))


def is_paperwork(path: str) -> bool:
    """Prose, code, checksums and what training leaves behind: they may name images, but hold no labels."""
    return _PAPERWORK.search(path) is not None


def without_suffix(path: str) -> str:
    return posixpath.splitext(path)[0]


def suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def stem(path: str) -> str:
    return without_suffix(posixpath.basename(path))


def unpadded(name: str) -> str:
    """007 as a spreadsheet keeps it: 7. Other names stay as they are."""
    return (name.lstrip("0") or "0") if name.isdigit() else name


def words(name: str) -> list[str]:
    """The runs of letters and of digits, in lower case: gtFine_02 gives gt, fine, 02."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def printable(name: str) -> str:
    """Valid Unicode for a file name: bytes that are not UTF-8 are spelled \\xNN."""
    return name if name.isascii() else name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def from_printable(name: str) -> str:
    return re.sub(r"\\x([89a-f][0-9a-f])", lambda match: chr(0xDC00 + int(match[1], 16)), name)
