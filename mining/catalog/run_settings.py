"""The settings and the view plan that a stored run was mined with, in today's types."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mining.settings import Settings, parse_options

if TYPE_CHECKING:
    from mining.features.views import ViewPlan


def stored_settings(run: Mapping[str, Any]) -> Settings:
    """Of a row of the runs table."""
    values = json.loads(run["settings"])
    values.get("backbone", {}).pop("enlarging", None)  # format 1 kept this part of the view plan here
    # Nothing that reads a run chooses again, so retired settings cannot matter.
    for section in "resolution", "selection", "audit":
        known = type(getattr(Settings(), section)).model_fields
        values[section] = {name: value for name, value in values.get(section, {}).items() if name in known}
    return parse_options(Settings, values, "stored")


def stored_view_plan(run: Mapping[str, Any]) -> "ViewPlan":
    """A run of format 1 has none: it squashed each image to a square, by default with a bilinear filter."""
    from mining.features.views import ViewPlan  # imports the decoder, which queries do without

    if run.get("view_plan"):
        return parse_options(ViewPlan, json.loads(run["view_plan"]), "stored")
    enlarging = json.loads(run["settings"]).get("backbone", {}).get("enlarging", "bilinear")
    plan = {"image_size": stored_settings(run).backbone.image_size, "enlarging": enlarging}
    return parse_options(ViewPlan, plan, "stored")
