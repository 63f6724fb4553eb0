"""Backbones against plain timm and torchvision."""

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image

from mining import InputError
from mining.features.backbone import Backbone
from mining.features.network import Network
from mining.features.weights import weights_file
from mining.settings import DEFAULT_BACKBONE, BackboneSettings

SIDE = 112
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@pytest.fixture(scope="module")
def pixels(aquarium):
    files = sorted(aquarium.folder.glob("*/0000.jpg"))
    return np.stack([Image.open(file).resize((SIDE, SIDE)) for file in files])


def normalised(pixels, config=IMAGENET):
    scaled = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    return torchvision.transforms.functional.normalize(scaled, config["mean"], config["std"])


@torch.no_grad()
def plain_maps(model, pixels, layer=-1, norm=True):
    inputs = normalised(pixels, model.pretrained_cfg)
    [maps] = model.eval().forward_intermediates(inputs, indices=[layer], norm=norm, intermediates_only=True)
    return maps.permute(0, 2, 3, 1)


@torch.no_grad()
def our_maps(pixels, **options):
    settings = BackboneSettings(image_size=SIDE, **options)
    return Network(settings, weights_file(settings))(torch.from_numpy(pixels))[0]


def test_the_default_transformer_and_its_tuned_path(pixels):
    model = timm.create_model(DEFAULT_BACKBONE, pretrained=True, img_size=SIDE)
    expected = plain_maps(model, pixels)
    torch.testing.assert_close(our_maps(pixels), expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(
        our_maps(pixels, layer="blocks.3"), plain_maps(model, pixels, 3, norm=False), atol=1e-3, rtol=1e-3
    )

    tuned = Backbone.resolve(BackboneSettings(image_size=SIDE)).extractor()(pixels)
    with torch.no_grad():
        class_tokens = model(normalised(pixels, model.pretrained_cfg))
    for ours, plain in (tuned.maps, expected), (tuned.pooled, class_tokens):
        assert torch.cosine_similarity(torch.from_numpy(ours).float(), plain, dim=-1).mean() > 0.99


@pytest.mark.parametrize(
    ("name", "layer", "index", "file"),
    [
        ("resnet10t", None, -1, "weights.safetensors"),
        ("resnet10t", "layer2", 2, "weights.pth"),
        ("convnext_atto", "stages.2", 2, "weights.safetensors"),
        ("vit_tiny_patch16_224", None, -1, "weights.pth"),
    ],
)
def test_a_local_weights_file_with_its_own_classes(name, layer, index, file, pixels, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=7, **({"img_size": SIDE} if name.startswith("vit") else {}))
    save = torch.save if file.endswith(".pth") else safetensors.torch.save_file
    save(model.state_dict(), tmp_path / file)
    found = our_maps(pixels, name=name, layer=layer, weights=str(tmp_path / file))
    torch.testing.assert_close(found, plain_maps(model, pixels, index, norm=layer is None), atol=1e-3, rtol=1e-3)


def test_a_torchvision_model(pixels, tmp_path):
    model = torchvision.models.resnet18().eval()
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    with torch.no_grad():
        expected = torch.nn.Sequential(*list(model.children())[:-2])(normalised(pixels)).permute(0, 2, 3, 1)
    found = our_maps(pixels, name="torchvision/resnet18", weights=str(tmp_path / "weights.pth"))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_weights_that_leave_a_layer_random_are_refused(pixels, tmp_path):
    state = timm.create_model("resnet10t").state_dict()
    torch.save({key: value for key, value in state.items() if not key.startswith("layer3")}, tmp_path / "part.pth")
    with pytest.raises(InputError, match="layer3"):
        our_maps(pixels, name="resnet10t", weights=str(tmp_path / "part.pth"))
