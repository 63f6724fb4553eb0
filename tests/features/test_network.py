"""Backbones against plain timm and torchvision."""

import copy
import re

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


def default_model(**options):
    """From the cached file. By name, timm would ask the hub every time."""
    cached = {"file": weights_file(BackboneSettings())}
    return timm.create_model(DEFAULT_BACKBONE, True, pretrained_cfg_overlay=cached, img_size=SIDE, **options)


def test_the_default_transformer_and_its_tuned_path(pixels):
    model = default_model()
    expected = plain_maps(model, pixels)
    torch.testing.assert_close(our_maps(pixels), expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(
        our_maps(pixels, layer="blocks.3"), plain_maps(model, pixels, 3, norm=False), atol=1e-3, rtol=1e-3
    )

    maps, pooled = Backbone.resolve(BackboneSettings(image_size=SIDE)).extractor()(pixels)
    with torch.no_grad():
        class_tokens = model(normalised(pixels, model.pretrained_cfg))
    for ours, plain in (maps, expected), (pooled, class_tokens):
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


def saved(model, tmp_path, rename=lambda key: key):
    torch.save({rename(key): value for key, value in model.state_dict().items()}, tmp_path / "weights.pth")
    return str(tmp_path / "weights.pth")


@torch.no_grad()
def output_of(model, layer, inputs):
    outputs = []
    with model.get_submodule(layer).register_forward_hook(
        lambda *arguments: outputs.append(copy.deepcopy(arguments[2]))
    ):
        model.eval()(inputs)
    return outputs[0]


def channels_first(output):
    return output.permute(0, 2, 3, 1)


@pytest.mark.parametrize(
    ("name", "options", "layer", "as_map"),
    [
        ("swin_t", {}, "features.7", lambda output: output),
        ("densenet121", {}, "features.norm5", channels_first),
        ("googlenet", {"transform_input": True, "init_weights": False}, "inception5b", channels_first),
        ("shufflenet_v2_x0_5", {}, "conv5", channels_first),
    ],
)
def test_torchvisions_families_are_read_as_their_published_weights_are(name, options, layer, as_map, pixels, tmp_path):
    torch.manual_seed(0)
    model, wide = torchvision.models.get_model(name, **options), np.concatenate(pixels[:2], axis=1)[None, :96]
    model(normalised(pixels))  # gives batch normalisation statistics, as training would
    # The published DenseNet files have the names of 2017.
    weights = saved(model, tmp_path, lambda key: re.sub(r"(denselayer\d+\.[a-z]+)([12])", r"\1.\2", key))
    found = our_maps(wide, name=f"torchvision/{name}", weights=weights)
    assert found.shape[1:3] == (3, 7)
    torch.testing.assert_close(found, as_map(output_of(model, layer, normalised(wide))), atol=1e-3, rtol=1e-3)


def test_a_model_whose_features_are_only_its_class_token_is_read_at_its_last_stage(pixels, tmp_path):
    model = timm.create_model("pit_ti_224", img_size=SIDE)
    expected = channels_first(output_of(model, "transformers.2", normalised(pixels, model.pretrained_cfg))[0])
    torch.testing.assert_close(
        our_maps(pixels, name="pit_ti_224", weights=saved(model, tmp_path)), expected, atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("layer", ["global_pool", "layer4.0.act1x", "fc"])
def test_a_layer_without_a_map_is_refused(layer, pixels, tmp_path):
    with pytest.raises(InputError, match="layer"):
        our_maps(pixels, name="resnet10t", layer=layer, weights=saved(timm.create_model("resnet10t"), tmp_path))


def test_a_wide_picture_gives_a_wide_map(pixels):
    model, wide = default_model(dynamic_img_size=True), pixels[:, :56]
    torch.testing.assert_close(our_maps(wide), plain_maps(model, wide), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("scale", [1e-8, 1e7, 1e30, float("nan")])
def test_features_beyond_float16_are_kept_or_refused(scale, pixels, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model("resnet10t")
    model.bn1.weight.data *= scale
    settings = BackboneSettings(name="resnet10t", layer="act1", weights=saved(model, tmp_path), image_size=SIDE)
    extractor = Backbone.resolve(settings).extractor()
    if not scale < 1e15:
        with pytest.raises(InputError, match="cannot be computed with"):
            extractor(pixels)
        return
    expected = channels_first(output_of(model, "act1", normalised(pixels))).numpy()
    np.testing.assert_allclose(extractor(pixels)[0], expected, atol=0.03 * expected.max())
