"""How S3's client is set up."""

import os
from functools import cache
from typing import Any

import fsspec

_CONNECTIONS = 32  # the client's default of 10 would hold up the threads that read ahead


def client_options() -> dict[str, Any]:
    """Without credentials, requests go unsigned, which a public bucket accepts. A user's own fsspec settings stand."""
    if fsspec.config.conf.get("s3"):
        return {}
    return {"anon": lacks_credentials(), "config_kwargs": {"max_pool_connections": _CONNECTIONS}}


def lacks_credentials() -> bool:
    return _lacks_credentials(frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))


@cache
def _lacks_credentials(variables: frozenset[tuple[str, str]]) -> bool:
    import botocore.exceptions
    import botocore.session

    try:
        return botocore.session.get_session().get_credentials() is None
    except botocore.exceptions.BotoCoreError:  # such as half a key, which the client will name
        return False
