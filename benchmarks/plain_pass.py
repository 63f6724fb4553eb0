"""The limit that `mine` is held against: every image once through timm in float32, as one would first write it.

python -m benchmarks.plain_pass CLASS_FOLDERS
"""

import sys
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

SIDE = 224
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def plain_model() -> torch.nn.Module:
    model = timm.create_model("vit_small_patch14_reg4_dinov2.lvd142m", pretrained=True, img_size=SIDE)
    return model.eval().to(DEVICE)


def plain_images(folder: Path) -> ImageFolder:
    normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    return ImageFolder(folder, transforms.Compose([transforms.Resize((SIDE, SIDE)), transforms.ToTensor(), normalise]))


@torch.inference_mode()
def plain_pass(model: torch.nn.Module, images: ImageFolder, workers: int = 0) -> list[torch.Tensor]:
    batches = DataLoader(images, batch_size=16, num_workers=workers)
    return [model.forward_features(batch.to(DEVICE))[:, model.num_prefix_tokens :].cpu() for batch, _ in batches]


if __name__ == "__main__":
    plain_pass(plain_model(), plain_images(Path(sys.argv[1])))
