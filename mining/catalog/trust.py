"""Which of the locations that a catalog names may be opened. Anyone may have written or edited the catalog."""

import posixpath
import re

from upath import UPath

from mining.errors import InputError
from mining.io.storage import Location

# A URI, also with one slash or inside one of fsspec's chains (cache::https://...), or a Windows network share.
_REMOTE = re.compile(r"://|(^|::)[a-z][\w+.-]+:/|^\w+::|^[\\/]{2}", re.IGNORECASE)
_ON_THIS_MACHINE = re.compile(r"^(file://(?=/)|memory://)")
_URI = re.compile(r"(\w+://)([^/]+)(.*)", re.DOTALL)


def may_open(catalog_location: UPath, named: str) -> bool:
    """Whether `named` is on this machine, or in the catalog's own store: the same scheme and bucket or host."""
    return not is_remote(named) or in_same_store(catalog_location, named)


def is_remote(named: str) -> bool:
    """Judged by the text alone, since fsspec connects to some kinds of store as soon as it parses their URI."""
    return bool(_REMOTE.search(_ON_THIS_MACHINE.sub("", named)))


def in_same_store(location: Location | UPath, named: str) -> bool:
    store = _store(named)
    return store is not None and store == _store(str(location))


def check_may_open(catalog_location: UPath, named: str, option: str, given: Location | UPath | None = None) -> None:
    """Raise `InputError` unless `may_open`, or the user has `given` a location in the same store with `option`."""
    if not (may_open(catalog_location, named) or (given is not None and in_same_store(given, named))):
        raise InputError(f"Only the catalog names {named}, so it is not contacted. To allow it, name it with {option}.")


def _store(uri: str) -> str | None:
    """The scheme with the bucket or host. None for a path, and for a URI that leads on to somewhere else."""
    if "::" in uri or not (parts := _URI.fullmatch(uri)):
        return None
    scheme, bucket, path = parts.groups()
    leaves = "://" in path or posixpath.normpath(f"./{path}").partition("/")[0] == ".."
    return None if leaves else scheme + bucket
