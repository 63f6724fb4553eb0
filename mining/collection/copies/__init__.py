"""Finding images that show the same picture: mirrored, turned, cropped, recoloured, resized or a frame later.

`fingerprints` describes each image once. `candidates` proposes a few pairs for each image, `alignment` lays one image
of a pair over the other, and `overlay` and `comparison` judge the likely pairs in the pixels of their files. `search`
runs these.
"""

from mining.collection.copies.fingerprints import content_hash, fingerprint
from mining.collection.copies.search import find_copies

__all__ = ["content_hash", "find_copies", "fingerprint"]
