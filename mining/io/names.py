"""Names as users type them."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

from mining.errors import InputError


def find_category(typed: str, known: Sequence[str], fault: str = "is not a category") -> str:
    matches = matching(typed, known)
    if len(matches) == 1:
        return matches[0]
    similar = matches or [name for name in known if folded(typed.strip()) in folded(name)]
    similar = similar or difflib.get_close_matches(typed, known)
    hint = f"Did you mean {' or '.join(similar[:3])}?" if similar else f"There are: {some(known) or 'none'}."
    raise InputError(f"{typed!r} {fault}. {hint}")


def matching(typed: str, known: Sequence[str]) -> list[str]:
    """The exact name, or else those that differ only in letter case, outer spaces or the encoding of accents."""
    return [typed] if typed in known else [name for name in known if folded(name.strip()) == folded(typed.strip())]


def some(names: Iterable[str], most: int = 10) -> str:
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def folded(name: str) -> str:
    """The name as Windows and macOS compare it: whatever the letter case and the encoding of accents."""
    return unicodedata.normalize("NFC", name).casefold()
