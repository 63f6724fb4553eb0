"""What a job can be told. A `--config` file has the shape of `Settings`."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mining.errors import InputError

DEFAULT_BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
DEFAULT_METHOD = "vigmm-parm"


class Options(BaseModel):
    """Base of all groups of settings: immutable, and a misspelt name is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class BackboneSettings(Options):
    name: str = DEFAULT_BACKBONE
    layer: str | None = None
    weights: str | None = None
    image_size: int = Field(224, ge=32, le=2048)


class SampleSettings(Options):
    """Bounds that keep the cost of a category independent of the collection's size."""

    per_category: int = Field(200, ge=4)
    reference: int = Field(600, ge=4)
    panel: int = Field(5000, ge=4)


class Settings(Options):
    backbone: BackboneSettings = BackboneSettings()
    sample: SampleSettings = SampleSettings()
    seed: int = Field(0, ge=0)
    source: dict[str, str] = {}
    methods: dict[str, dict[str, Any]] = {}


Model = TypeVar("Model", bound=BaseModel)


def parse_options(model: type[Model], values: Mapping[str, Any], section: str = "") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"Bad {section + ' ' if section else ''}settings. {'; '.join(faults)}") from None
