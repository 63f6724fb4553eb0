"""Finding the image that a mask or an annotation file is named after."""

from collections import defaultdict
from collections.abc import Callable, Iterable


class ImagesByName:
    """`name_of` gives what the names of an image and of its companions have in common."""

    def __init__(self, images: Iterable[str], name_of: Callable[[str], str]) -> None:
        self._name_of = name_of
        self._images: dict[tuple[str, str], list[str]] = defaultdict(list)  # by name, alone and with each folder
        for image in images:
            name = name_of(image)
            for folder in {"", *folders_of(image)}:
                self._images[name, folder].append(image)

    def nearest(self, path: str) -> str | None:
        """Of the images with this file's name, the one whose folders differ least from its own."""
        name, folders = self._name_of(path), folders_of(path)
        groups = [group for folder in ("", *sorted(folders)) if (group := self._images.get((name, folder)))]
        # The frames of every video may be numbered alike, so only those in the rarest shared folder are compared.
        rarest: list[str] = min(groups, key=len, default=[])
        return min(rarest, key=lambda image: len(folders ^ folders_of(image)), default=None)


def folders_of(path: str) -> set[str]:
    return set(path.split("/")[:-1])
