"""What a job can be told. A `--config` file has the shape of `Settings`."""

from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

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
    image_size: int = Field(default=224, ge=32, le=2048)
    tiles: int = Field(default=1, ge=1, le=8)  # a side; each tile is embedded at the image size


class ResolutionSettings(Options):
    """When a finer view is tried. docs/defects.md explains each."""

    most_tiles: int = Field(default=8, ge=1, le=8)  # by default 1 if `mine` is given a size or tiles
    good_f1: float = Field(default=0.8, ge=0, le=1)
    chance_f1: float = Field(default=0.4, ge=0, le=1)
    weak_share: float = Field(default=0.25, ge=0, le=1)
    tried_categories: int = Field(default=4, ge=2)


class SampleSettings(Options):
    """Bounds that keep the cost of a category independent of the collection's size."""

    per_category: int = Field(default=200, ge=4)
    reference: int = Field(default=600, ge=4)
    panel: int = Field(default=5000, ge=4)
    # Large grids mean fewer images. A token counts as one if it has up to 384 channels, and more if it is wider.
    tokens_per_category: int = Field(default=160_000, ge=1)
    reference_tokens: int = Field(default=360_000, ge=1)


class SelectionSettings(Options):
    """How candidates become patterns. docs/trust.md explains each."""

    largest_share: float = Field(default=0.1, gt=0, le=1)
    box_level: float = Field(default=0.6, gt=0, lt=1)
    mark_box_level: float = Field(default=0.75, gt=0, lt=1)
    wide_box_level: float = Field(default=0.35, gt=0, lt=1)
    wide_spot_detail: float = Field(default=4, ge=0)
    largest_area: float = Field(default=0.25, gt=0, le=1)
    mapped_images: int = Field(default=32, ge=1)
    focus_cells: float = Field(default=3.2, ge=0)
    least_sameness: float = Field(default=0.25, le=1)
    rigid_sameness: float = Field(default=0.85, ge=-1, le=1)
    most_patterns: int = Field(default=15, ge=1)
    most_backgrounds: int = Field(default=5, ge=0)

    least_locality: float = 0.35
    least_rigid_locality: float = 0.25
    locality_checks: int = Field(default=24, ge=1)
    most_crops: int = Field(default=4, ge=1, le=4)
    crop_cells: int = Field(default=7, ge=1, le=64)
    window_cells: float = Field(default=5, gt=0)
    left_out_scale: float = Field(default=1.5, ge=0)
    reference_crops: int = Field(default=48, ge=1)
    reference_quantile: float = Field(default=0.8, ge=0, le=1)

    painted_images: int = Field(default=16, ge=1)
    overlay_share: float = Field(default=0.25, ge=0)

    least_alikeness: float = 0.8
    matched_crops: int = Field(default=3, ge=1)
    least_companions: float = 0.1
    least_ownership: float = 0.5
    ownership_weight: float = Field(default=1, ge=0)
    least_backdrop: float = 0.035
    least_prominence: float = 0.17
    foreign_likeness: float = Field(default=0.15, ge=-1, le=1)
    nearly_all: float = Field(default=0.85, gt=0, le=1)
    edge_margin: float = Field(default=0.15, ge=0, le=0.5)
    identical_correlation: float = Field(default=0.85, ge=0, le=1)


class AuditSettings(Options):
    """docs/audit.md explains each."""

    overlays: bool = True
    styles: bool = True
    fewest_images: int = Field(default=4, ge=4)
    tries_an_image: float = Field(default=0.2, ge=0)
    reference: int = Field(default=32, ge=4)
    least_lead: float = Field(default=3, gt=0)
    most_overlays: int = Field(default=24, ge=0)
    least_style_share: float = Field(default=0.15, ge=0, le=1)
    style_rate_ratio: float = Field(default=3, ge=2)
    least_style_evidence: float = Field(default=6, gt=0)


class FinetuneSettings(Options):
    """docs/finetuning.md describes each."""

    blocks: int = Field(default=2, ge=1)
    epochs: int = Field(default=6, ge=1)
    patience: int = Field(default=2, ge=1)
    validation_share: float = Field(default=0.1, ge=0, le=0.5)
    batch_size: int = Field(default=32, ge=2)
    learning_rate: float = Field(default=1e-4, gt=0, le=1)
    pattern_learning_rate: float = Field(default=5e-3, gt=0, le=1)
    halve_every: int = Field(default=20, ge=1)
    batch_statistics: bool = False
    views: int = Field(default=3, ge=1)
    mirror: bool = True
    workers: int | None = Field(default=None, ge=1)

    response_maps: bool = True
    sampling: Literal["vigmm", "gmm", "ses"] = "vigmm"
    loss: Literal["triplet+ce", "mp+ce", "triplet", "ce"] = "triplet+ce"
    initialisation: Literal["k-means", "random", "class-centre"] = "k-means"
    balance: float = Field(default=0.8, ge=0, le=100)
    components: int = Field(default=8, ge=1, le=15)
    queue: int = Field(default=128, ge=16, le=8192)

    @model_validator(mode="after")
    def _has_positives(self) -> Self:
        if self.sampling == "ses" and self.views < 2:
            raise ValueError("SES compares the views of an image, so `views` must be at least 2")
        return self


class QuestionSettings(Options):
    """What a job asks, if not just what tells the categories apart. docs/questions.md explains each."""

    where: str | None = None
    within: str | None = None
    predictions: str | None = None
    groups: bool = False  # set by `mine`: the source has no labels, so groups are found


class Settings(Options):
    backbone: BackboneSettings = BackboneSettings()
    resolution: ResolutionSettings = ResolutionSettings()
    sample: SampleSettings = SampleSettings()
    selection: SelectionSettings = SelectionSettings()
    audit: AuditSettings = AuditSettings()
    finetune: FinetuneSettings | None = None
    seed: int = Field(default=0, ge=0)
    source: dict[str, str] = {}
    question: QuestionSettings = QuestionSettings()
    methods: dict[str, dict[str, Any]] = {}


Model = TypeVar("Model", bound=BaseModel)


def parse_options(model: type[Model], values: Mapping[str, Any], section: str = "") -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise InputError(f"Bad {section + ' ' if section else ''}settings. {'; '.join(faults)}") from None
