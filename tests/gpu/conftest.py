import pytest

from mining.features import backbone
from mining.finetuning import layers
from tests.gpu.fake_gpu import FakeGpus


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    """Two fake GPUs, and an empty feature cache."""
    monkeypatch.setenv("FIELDMARK_CACHE", str(tmp_path / "cache"))
    yield FakeGpus(monkeypatch, count=2)
    backbone._load.cache_clear()
    layers._load.cache_clear()
