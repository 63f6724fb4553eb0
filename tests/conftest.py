import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("fieldmark", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("fieldmark")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets named by FIELDMARK_TEST_DATA, which is not part of the project."""
    if "FIELDMARK_TEST_DATA" not in os.environ:
        pytest.skip("set FIELDMARK_TEST_DATA to a folder of the public data sets")
    return Path(os.environ["FIELDMARK_TEST_DATA"])
