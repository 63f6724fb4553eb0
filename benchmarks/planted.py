"""Real collections with something known done to them."""

from pathlib import Path

import numpy as np
from PIL import Image

from mining.demo.marks import mark_image


def with_logo(source: Path, out: Path, category: str, logo: str = "watermark", share: float = 0.3) -> dict[str, list]:
    """Link class folders into `out`, with a logo in a random corner of some images of one. Returns the logos' boxes."""
    random, boxes = np.random.default_rng(0), {}
    for folder in sorted(path for path in source.iterdir() if path.is_dir()):
        (out / folder.name).mkdir(parents=True)
        files = sorted(folder.iterdir())
        marked = random.permutation(len(files))[: round(share * len(files)) if folder.name == category else 0]
        for index, file in enumerate(files):
            path = f"{folder.name}/{file.name}"
            if index not in marked:
                (out / path).symlink_to(file.resolve())
                continue
            picture = Image.open(file).convert("RGB")
            side = max(picture.size) // 8
            stamp = mark_image(logo).resize((side, side), Image.Resampling.LANCZOS)
            left, top = (int(random.choice([4, length - side - 4])) for length in picture.size)
            picture.paste(stamp, (left, top), stamp)
            picture.save(out / path, quality=90)
            boxes[path] = [left, top, left + side, top + side]
    return boxes
