"""What an update did to a run."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Drift:
    """A pattern whose rate in its category's new images differs clearly from that in the earlier held-out ones."""

    pattern_id: str
    earlier_hits: int
    earlier_images: int
    new_hits: int
    new_images: int
    q_value: float


@dataclass(frozen=True)
class Changes:
    run_id: str
    method: str
    source: str  # where it is now
    # Paths of images.
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    relabelled: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # of those added or changed
    seen_before: list[str] = field(default_factory=list)  # likewise: tied to a `fit` image, and so no evidence
    new_categories: list[str] = field(default_factory=list)  # which have no patterns until they are mined
    # Ids of patterns.
    now_confirmed: list[str] = field(default_factory=list)
    no_longer_confirmed: list[str] = field(default_factory=list)
    drifted: list[Drift] = field(default_factory=list)
