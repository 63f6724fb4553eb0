import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # or a search for credentials would leave this machine
settings.register_profile("fieldmark", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("fieldmark")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets named by FIELDMARK_TEST_DATA, which is not part of the project."""
    if "FIELDMARK_TEST_DATA" not in os.environ:
        pytest.skip("set FIELDMARK_TEST_DATA to a folder of the public data sets")
    return Path(os.environ["FIELDMARK_TEST_DATA"])


@pytest.fixture(scope="session", autouse=True)
def feature_cache(tmp_path_factory):
    """One cache for the whole run, apart from the user's."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIELDMARK_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="module")
def own_cache(feature_cache, tmp_path_factory):
    """For a module that compares runs exactly. Features that other tests embedded in other batches round otherwise."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIELDMARK_CACHE", str(tmp_path_factory.mktemp("own-cache")))
        yield


@pytest.fixture(scope="session")
def aquarium(tmp_path_factory):
    """A drawn collection, and where everything in it was drawn."""
    from mining.demo import Species, draw_collection

    folder = tmp_path_factory.mktemp("aquarium") / "images"
    species = {
        "checkered": Species(marks=("checks",)),
        "eyespot": Species(marks=("eyespot",), oval=True),
        "starred": Species(marks=("star",), watermarked=0.5),
    }
    return SimpleNamespace(folder=folder, species=species, truth=draw_collection(folder, species, images=48))


@pytest.fixture(scope="session")
def mined(aquarium, tmp_path_factory, feature_cache):
    """`mined(method)` is the aquarium's catalog, mined once with the defaults. Tests must not change it."""
    import mining

    return cache(
        lambda method="vigmm-parm": mining.mine(aquarium.folder, tmp_path_factory.mktemp("out"), method=method)
    )


@pytest.fixture(scope="session")
def tiny():
    """Options of `mine` for a backbone that costs next to nothing, and tells `tiles` apart."""
    return {"backbone": "resnet18.a1_in1k", "layer": "layer1", "image_size": 32}


@pytest.fixture(scope="session")
def tiles(tmp_path_factory):
    """The categories 0000 to 0003, of 40 very small images each. Tests must not change it."""
    from benchmarks.scale import draw

    draw(folder := tmp_path_factory.mktemp("tiles") / "images", categories=4, images=40)
    return folder


@pytest.fixture(scope="session")
def contents():
    return lambda folder: {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
