"""Drawn collections with known marks: the demo's data, and the tests' ground truth."""

from pathlib import Path

from upath import UPath

from mining.demo.aquarium import Planted, Species, draw_collection
from mining.errors import InputError
from mining.io.outputs import local_path
from mining.io.scratch import scratch_folder

__all__ = ["DEMO_SPECIES", "Planted", "Species", "draw_collection", "draw_demo"]

DEMO_SPECIES = {
    "checkered": Species(marks=("checks",)),
    "eyespot": Species(marks=("eyespot",), oval=True),
    "starred": Species(marks=("star",), watermarked=0.5),
    "striped": Species(marks=("stripes",)),
}
_MARKER = ".fieldmark-demo"


def draw_demo(folder: Path) -> Path:
    """Draw the demo's images under `folder`, which must be new, empty or an earlier demo, and say where they are."""
    folder = local_path(folder)
    if folder.exists() and not (folder / _MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds other files. Choose a new or empty folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    if not (folder / "images").exists():  # an earlier demo's images stay, since someone may have changed them
        with scratch_folder(UPath(folder), ".writing-") as scratch:
            draw_collection(drawn := Path(scratch.path, "images"), DEMO_SPECIES, images=60)
            drawn.rename(folder / "images")
    return folder / "images"
