"""The settings that a stored run was mined with, in today's types."""

import json
from collections.abc import Mapping
from typing import Any

from mining.settings import Settings, parse_options


def stored_settings(run: Mapping[str, Any]) -> Settings:
    """Of a row of the runs table."""
    stored = parse_options(Settings, json.loads(run["settings"]), "stored")
    if "enlarging" in stored.backbone.model_fields_set:
        return stored
    # The detectors of a run without that key were fitted with this filter.
    return stored.model_copy(update={"backbone": stored.backbone.model_copy(update={"enlarging": "bilinear"})})
