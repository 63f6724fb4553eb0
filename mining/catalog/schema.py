"""The catalog on disk: its tables and where their files lie. docs/catalog.md describes every column."""

import pyarrow as pa
from upath import UPath

FORMAT_VERSION = 2

RUNS_FOLDER = "runs"
STAGING_FOLDER = ".staging"
SCANS_FOLDER = "scans"  # in a run's folder
REVIEWS_FOLDER = "reviews"
FINISHED_MARKER = "finished.json"
RUN_FILE = "run.parquet"
IMAGES_FILE = "images.parquet"
PATTERNS_FILE = "patterns.parquet"
OCCURRENCES_PREFIX = "occurrences-"
INSTANCES_PREFIX = "instances-"
COPIES_FILE = "copies.parquet"
SUSPECTS_FILE = "suspects.parquet"
EXAMPLES_FILE = "examples.parquet"
DETECTORS_FILE = "detectors.safetensors"
SHARED_FILE = "shared.safetensors"
OVERLAYS_FILE = "overlays.safetensors"  # only if the audit found some
# Only in a run that was fine-tuned.
WEIGHTS_FILE = "backbone.safetensors"
SOFTMAX_FILE = "softmax.safetensors"
EPOCHS_FILE = "epochs.parquet"

REMOVED = "removed"  # the status by which a later scan says that an image has left the source
AUDIT_KINDS = ("overlay", "style")  # of the patterns that need no backbone; their rows come last in a run's file
VERDICTS = ("genuine", "shortcut", "noise")

RUNS = pa.schema(
    {
        "run_id": pa.string(),
        "source": pa.string(),
        "root": pa.string(),
        "format": pa.string(),
        "category_ids": pa.string(),
        "method": pa.string(),
        "categories": pa.list_(pa.string()),
        "reference": pa.string(),
        "reference_root": pa.string(),
        "settings": pa.string(),
        "backbone": pa.string(),
        "weights_digest": pa.string(),
        "versions": pa.string(),
        "seconds": pa.string(),
        "category_notes": pa.string(),
        "view_plan": pa.string(),
        "audit": pa.string(),
    }
)

IMAGES = pa.schema(
    {
        "run_id": pa.string(),
        "image_id": pa.string(),
        "path": pa.string(),
        "categories": pa.list_(pa.string()),
        "split": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "status": pa.string(),
        "group": pa.string(),
        "source_id": pa.string(),
        "content_hash": pa.string(),
        "is_reference": pa.bool_(),
        "in_panel": pa.bool_(),
        "counted": pa.bool_(),
        "uncertain": pa.list_(pa.string()),
        "attributes": pa.string(),
        "annotated": pa.bool_(),
    }
)

PATTERNS = pa.schema(
    {
        "pattern_id": pa.string(),
        "run_id": pa.string(),
        "method": pa.string(),
        "category": pa.string(),
        "kind": pa.string(),
        "rank": pa.int32(),
        "frequency": pa.float64(),
        "frequency_low": pa.float64(),
        "frequency_high": pa.float64(),
        "precision": pa.float64(),
        "other_rate": pa.float64(),
        "f1": pa.float64(),
        "q_value": pa.float64(),
        "confirmed": pa.bool_(),
        "held_out_images": pa.int64(),
        "other_images": pa.int64(),
        "locality": pa.float64(),
        "likely_shortcut": pa.bool_(),
        "shortcut_reason": pa.string(),
        "threshold": pa.float32(),
        "detector": pa.int32(),
        "details": pa.string(),
        "role": pa.string(),
    }
)

OCCURRENCES = pa.schema(
    {"pattern_id": pa.string(), "image_id": pa.string()}
    | {name: pa.float32() for name in ("score", "x", "y", "width", "height")}
)

INSTANCES = pa.schema([*OCCURRENCES, ("instance", pa.int32())])

COPIES = pa.schema(
    dict.fromkeys(("run_id", "image_id", "other_image_id", "difference", "split", "other_split"), pa.string())
)

SUSPECTS = pa.schema(
    dict.fromkeys(("run_id", "image_id", "category", "suggested_category"), pa.string()) | {"score": pa.float64()}
)

REVIEWS = pa.schema(dict.fromkeys(("pattern_id", "name", "verdict"), pa.string()) | {"reviewed": pa.timestamp("us")})

# The patterns table as it is read: a run's file, with the newest reviews.
REVIEWED_PATTERNS = pa.schema([*PATTERNS, ("name", pa.string()), ("verdict", pa.string())])

EPOCHS = pa.schema(
    {"epoch": pa.int32()}
    | dict.fromkeys(("loss", "validation_loss", "validation_accuracy", "patterns_a_category"), pa.float64())
    | {"best_so_far": pa.bool_()}
)

HEAT = pa.list_(pa.list_(pa.uint8()))
EXAMPLES = pa.schema([*OCCURRENCES, ("role", pa.string()), ("heat", HEAT)])


def occurrences_file(run_folder: UPath, part: int) -> UPath:
    return run_folder / f"{OCCURRENCES_PREFIX}{part:05}.parquet"


def instances_file(run_folder: UPath, part: int) -> UPath:
    return run_folder / f"{INSTANCES_PREFIX}{part:05}.parquet"
