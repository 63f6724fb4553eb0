"""Ids and seeds that come from names, so that they are the same in every process and in any order."""

import hashlib
import json
import os

_CHECK_DIGITS = 12


def digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=8).hexdigest()


def seed_for(*parts: object) -> int:
    """A seed in the range that numpy, torch and scikit-learn all accept."""
    return int(digest(*parts), 16) % 2**32


def signed_name(prefix: str, key: str) -> str:
    """`prefix`, a digest of `key`, and check digits by which `is_signed` tells it from any name that a user chose."""
    name = prefix + hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
    return name + _check_digits(name)


def is_signed(name: str) -> bool:
    return name[-_CHECK_DIGITS:] == _check_digits(name[:-_CHECK_DIGITS])


def _check_digits(name: str) -> str:
    return hashlib.blake2b(os.fsencode(name), digest_size=_CHECK_DIGITS // 2, person=b"fieldmark").hexdigest()
