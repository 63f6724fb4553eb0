"""Reading image collections: one reader per format, the one image decoder, and the search for copies."""

from mining.collection.collection import Collection
from mining.collection.copies import content_hash, find_copies, fingerprint
from mining.collection.decoding import Decoded, UnreadableImage, decode
from mining.collection.image_files import ImageFile, read_image_bytes
from mining.collection.inspection import Inspection, inspect_collection
from mining.collection.listing import SourceOptions
from mining.collection.reading import FORMATS, read_collection
from mining.io.outages import MissingRoot

__all__ = [
    "FORMATS",
    "Collection",
    "Decoded",
    "ImageFile",
    "Inspection",
    "MissingRoot",
    "SourceOptions",
    "UnreadableImage",
    "content_hash",
    "decode",
    "find_copies",
    "fingerprint",
    "inspect_collection",
    "read_collection",
    "read_image_bytes",
]
