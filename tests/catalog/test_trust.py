"""A catalog from someone else makes Fieldmark contact nothing."""

import pytest

from mining.catalog.trust import may_open
from mining.io.storage import absolute


@pytest.mark.parametrize(
    ("named", "from_disk", "from_bucket"),
    [
        ("/data/birds", True, True),
        ("/data/12:30/a::b", True, True),
        ("C:/data/birds", True, True),
        ("file:///data/birds", True, True),
        ("s3://ours/birds", False, True),
        ("s3://ours/tables/../birds/1.jpg", False, True),
        ("s3://ours-too/birds", False, False),
        ("s3://ours/../theirs/birds", False, False),
        ("s3://theirs/../ours/birds", False, False),
        ("s3://ours/a.zip::https://example.invalid/a.zip", False, False),
        ("gs://ours/birds", False, False),
        ("HTTP://example.invalid/birds", False, False),
        ("http:/example.invalid/birds", False, False),
        ("s3::theirs", False, False),
        ("simplecache::https://example.invalid/birds", False, False),
        ("file:///a.zip::https://example.invalid/a.zip", False, False),
        (r"\\server\share", False, False),
    ],
)
def test_only_this_machine_and_the_catalogs_own_store_may_be_opened(named, from_disk, from_bucket):
    assert may_open(absolute("/data/catalog"), named) == from_disk
    assert may_open(absolute("s3://ours/catalog"), named) == from_bucket
