"""Ids and seeds that come from names, so that they are the same in every process and in any order."""

import hashlib
import json


def digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=8).hexdigest()


def seed_for(*parts: object) -> int:
    """A seed in the range that numpy, torch and scikit-learn all accept."""
    return int(digest(*parts), 16) % 2**32
