"""The prefix tree of a set of codes, laid out for matching.

A *probe* is a site to look at, relative to a pattern's first node. The probes that continue one prefix are
consecutive. A hash table takes a probe and the token seen there to the longer prefix.
"""

from typing import NamedTuple

import numpy as np

from mining.grids.compiled import Integers, helper
from mining.grids.lattice import probe_offset
from mining.grids.patterns import COLUMN, DIRECTION, ROW, Patterns

PROBE = np.dtype([("rows", np.int32), ("columns", np.int32), ("has_sibling", np.int32)])
# `probe` is the prefix's first probe, or 0. If the prefix is a pattern, it has `rotations` distinct rotations.
ENTRY = np.dtype([("key", np.int64), ("probe", np.int32), ("pattern", np.int32), ("rotations", np.int64)])
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing.
EMPTY = 0
ENTRIES_PER_PREFIX = 4  # At least. Most look-ups miss, and a sparse table says so at once.


class Trie(NamedTuple):
    probes: np.ndarray  # Of PROBE. Probe 0 looks at the first node.
    table: np.ndarray  # Of ENTRY, with linear probing.
    shift: np.uint64


@helper
def _key(probe: Integers, token: Integers) -> Integers:
    return (np.int64(probe) << 32) + token + 1


@helper
def _bucket(key: Integers, shift: np.uint64) -> Integers:
    return (np.uint64(key) * GOLDEN_RATIO) >> shift


@helper
def find_entry(trie: Trie, probe: int, token: int) -> np.record:
    """The entry for a token under a probe. It is all zero if no code goes on that way."""
    key = _key(probe, token)
    bucket = _bucket(key, trie.shift)
    while (trie.table[bucket].key != key) & (trie.table[bucket].key != EMPTY):
        bucket += np.uint64(1)
    return trie.table[bucket]


def build_trie(patterns: Patterns, tokens: np.ndarray, cell_size: int) -> Trie:
    """`tokens` numbers the labels of each step of the patterns."""
    steps, lengths = patterns.steps, np.diff(patterns.starts)
    offsets = np.column_stack(probe_offset(steps[:, ROW], steps[:, COLUMN], steps[:, DIRECTION], cell_size))
    offsets[patterns.starts[:-1]] = 0
    side = 2 * int(lengths.max(initial=1))  # No step lies further from the first node than the code is long.
    move_shape = (side, side, 4)
    moves = np.ravel_multi_index(steps[:, [ROW, COLUMN, DIRECTION]].T, move_shape, mode="wrap")

    # By depth: the step that stands for each probe, the prefix that it continues, and the keys of the new prefixes.
    probe_steps, probe_prefixes, keys = ([np.empty(0, np.int64)] for _ in range(3))
    prefixes = np.full(len(patterns), -1)
    for depth in range(lengths.max(initial=0)):
        growing = np.flatnonzero(lengths > depth)
        step = patterns.starts[growing] + depth
        continuations = prefixes[growing] * np.prod(move_shape) + moves[step]
        _, first, probe = np.unique(continuations, return_index=True, return_inverse=True)
        new_keys, prefix = np.unique(_key(probe + sum(map(len, probe_steps)), tokens[step]), return_inverse=True)
        probe_steps.append(step[first])
        probe_prefixes.append(prefixes[growing[first]])
        prefixes[growing] = prefix + sum(map(len, keys))
        keys.append(new_keys)

    continued = np.concatenate(probe_prefixes)
    probes = np.zeros(len(continued), PROBE)
    probes["rows"], probes["columns"] = offsets[np.concatenate(probe_steps)].T
    probes["has_sibling"][:-1] = continued[1:] == continued[:-1]
    entries = np.zeros(sum(map(len, keys)), ENTRY)
    entries["key"] = np.concatenate(keys)
    inner_prefixes, first_probes = np.unique(continued[1:], return_index=True)
    entries["probe"][inner_prefixes] = first_probes + 1
    entries["pattern"][prefixes] = np.arange(len(patterns))
    entries["rotations"][prefixes] = 4 // patterns.symmetries
    return Trie(probes, *_hash_table(entries))


def _hash_table(entries: np.ndarray) -> tuple[np.ndarray, np.uint64]:
    bits = (ENTRIES_PER_PREFIX * len(entries) + 1).bit_length()
    shift = np.uint64(64 - bits)
    buckets = _bucket(entries["key"], shift).astype(np.int64)
    order = np.argsort(buckets)
    # In bucket order, an entry lands in its own bucket or right after the entry before it.
    ranks = np.arange(len(entries))
    positions = np.maximum.accumulate(buckets[order] - ranks) + ranks
    table = np.zeros(max(2**bits, positions.max(initial=0) + 1) + 1, ENTRY)
    table[positions] = entries[order]
    return table, shift
