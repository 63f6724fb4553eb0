"""Which held-out images count as evidence."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mining.collection import copy_sets
from mining.pipeline.listing import Listing
from mining.pipeline.scanning import Scan


def counted_images(listing: Listing, scan: Scan) -> np.ndarray:
    """Readable, held out, not a copy of a fit image, and one for each group or set of copies in a category."""
    is_ok = pc.equal(scan.facts["status"], "ok")
    readable = np.flatnonzero(is_ok.to_numpy())
    copies = copy_sets(*(scan.facts[name].filter(is_ok).to_pylist() for name in ("perceptual_hash", "width")))
    held_out = listing.held_out[readable]
    unseen = held_out & ~np.isin(copies, copies[~held_out])
    rows = readable[unseen]

    images = listing.images.take(rows)
    family = _families(copies[unseen], _codes(images["group"]))
    labels = _codes(pc.binary_join(images["categories"], "\0"))
    order = np.lexsort((listing.priority[rows], ~scan.in_panel[rows]))
    _, firsts = np.unique(np.stack([family, labels], axis=1)[order], axis=0, return_index=True)
    counted = np.zeros(len(listing.images), bool)
    counted[rows[order[firsts]]] = True
    return counted


def _codes(values: pa.ChunkedArray) -> np.ndarray:
    """A number for each distinct value, and -1 for null."""
    return pc.index_in(values, pc.unique(values.drop_null())).fill_null(-1).to_numpy()


def _families(copies: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """One label for all images that a chain of copies and groups joins."""
    _, copies = np.unique(copies, return_inverse=True)
    grouped, nodes = groups >= 0, 2 * len(copies)
    links = sparse.coo_array((np.ones(grouped.sum()), (copies[grouped], len(copies) + groups[grouped])), (nodes, nodes))
    return sparse.csgraph.connected_components(links, directed=False)[1][copies]
