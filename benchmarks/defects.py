"""Defects from image labels alone: on circuit boards beside the nearest-token baseline, and on drawn surfaces.

    python -m benchmarks.defects [--boards DATA/boards] [--surfaces wood cloth stone steel] [--large] [--seed N]

A box is on a defect if its centre lies in the defect's box. All figures are of held-out images.
"""

import argparse
import resource
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

import mining
from benchmarks.surfaces import DEFECTS, TEXTURES, draw_surfaces
from benchmarks.tables import print_rows
from mining.collection import ImageFile
from mining.features.backbone import Backbone
from mining.features.cache import FeatureCache
from mining.features.embedder import Embedder
from mining.features.onednn import dots
from mining.geometry.boxes import holds
from mining.settings import BackboneSettings

Boxes = Mapping[str, np.ndarray]  # by path, [boxes, 4] in pixels
BOARD_SIDE, BASELINE_SIDE, BASELINE_IMAGES = 640, 448, 64

_CENTRES = """
    SELECT path, list([x + o.width / 2, y + o.height / 2])
    FROM {table} o JOIN images USING (image_id)
    WHERE list_contains(?, pattern_id) AND split = 'held_out' GROUP BY path
"""


def held_out_centres(catalog: mining.Catalog, patterns: list[str], table: str) -> dict[str, np.ndarray]:
    rows = catalog.query(_CENTRES.format(table=table), [patterns]).to_pydict().values() if patterns else ([], [])
    return {path: np.array(points) for path, points in zip(*rows, strict=True)}


def paths(catalog: mining.Catalog, category: str, split: str) -> list[str]:
    query = "SELECT path FROM images WHERE list_contains(categories, ?) AND split = ? ORDER BY image_id"
    return catalog.query(query, [category, split])["path"].to_pylist()


def shares(points: Mapping[str, np.ndarray], defects: Boxes) -> tuple[float, float]:
    """Of the defects that hold a point, and of the points in their images that lie in a defect."""
    inside = [holds(boxes[:, None], points.get(path, np.zeros((0, 2)))) for path, boxes in defects.items()]
    boxed, on_defect = (np.concatenate([each.any(axis=axis) for each in inside]) for axis in (1, 0))
    return float(boxed.mean()), float(on_defect.sum() / max(len(on_defect), 1))


def nearest_token(root: Path, sound: list[str], defects: Boxes) -> tuple[float, float]:
    """The peaks of each token's distance to the sound images' nearest, cut where the worse of both shares is best."""
    embedder = Embedder(Backbone.resolve(BackboneSettings(image_size=BASELINE_SIDE)), FeatureCache.from_environment())

    def tokens(path: str) -> torch.Tensor:
        grid = embedder.features([ImageFile(str(root), path)]).grids[0]
        return torch.nn.functional.normalize(torch.from_numpy(grid).float(), dim=-1)

    memory, peaks = torch.cat([tokens(path).flatten(0, 1) for path in sound[:BASELINE_IMAGES]]), {}
    for path in defects:
        distances = 1 - dots(tokens(path), memory).amax(dim=-1).numpy()
        places = np.argwhere(distances == ndimage.maximum_filter(distances, 3))
        peaks[path] = distances[tuple(places.T)], (places[:, ::-1] + 0.5) * BOARD_SIDE / len(distances)
    cuts = np.quantile(np.concatenate([heights for heights, _ in peaks.values()]), np.linspace(0.5, 1, 100))
    found = ({path: points[heights >= cut] for path, (heights, points) in peaks.items()} for cut in cuts)
    return max((shares(points, defects) for points in found), key=min)


def view(catalog: mining.Catalog) -> str:
    return "{0} x {0} tiles".format(catalog.runs[0].settings.backbone.tiles)


def board_defects(folder: Path, catalog: mining.Catalog) -> Boxes:
    files = {path: folder / "defects" / f"{Path(path).stem}.txt" for path in paths(catalog, "faulty", "held_out")}
    return {path: np.loadtxt(file, ndmin=2)[:, :4] for path, file in files.items()}


def boards(folder: Path, scratch: Path, seed: int) -> Iterator[list[str]]:
    catalog = mining.mine(folder / "images", scratch / "boards", seed=seed)
    defects, patterns = board_defects(folder, catalog), catalog.patterns("faulty")["pattern_id"].to_pylist()
    for name, (boxed, on_defect) in (
        (f"Fieldmark, {view(catalog)}", shares(held_out_centres(catalog, patterns, "instances"), defects)),
        ("Nearest token", nearest_token(folder / "images", paths(catalog, "sound", "fit"), defects)),
    ):
        yield [name, f"{boxed:.2f}", f"{on_defect:.2f}"]


def boxed_by_the_best(catalog: mining.Catalog, category: str, truth: Mapping[str, tuple[int, ...]]) -> float:
    """The share of the category's held-out images in which its best pattern's best box is on the defect."""
    defects = {path: np.array([truth[path]]) for path in paths(catalog, category, "held_out")}
    best = catalog.patterns(category)["pattern_id"].to_pylist()[:1]
    return shares(held_out_centres(catalog, best, "occurrences"), defects)[0]


def surface(scratch: Path, texture: str, defects: list[str], shape: tuple[int, int], size: int, seed: int) -> list[str]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    truth = draw_surfaces(folder / "images", texture, defects, 30, shape, size)
    catalog = mining.mine(folder / "images", folder / "catalog", seed=seed)
    boxed = (f"{boxed_by_the_best(catalog, name, truth):.2f}" if name in defects else "" for name in DEFECTS)
    return [f"{texture}, {shape[1]} x {shape[0]}", view(catalog), *boxed]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--boards", type=Path)
    parser.add_argument("--surfaces", nargs="+", choices=TEXTURES, default=[])
    parser.add_argument("--large", action="store_true", help="chips of 40 pixels in 12 megapixels of stone")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    cases = [(texture, list(DEFECTS), (960, 960), 24) for texture in arguments.surfaces]
    cases += [("stone", ["chip"], (3000, 4000), 40)] * arguments.large
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.boards:
            rows = boards(arguments.boards, Path(scratch), arguments.seed)
            print_rows(["Boards", "Defects boxed", "Boxes on a defect"], rows)
        if cases:
            print_rows(["Surface", "View", *DEFECTS], (surface(Path(scratch), *case, arguments.seed) for case in cases))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")
