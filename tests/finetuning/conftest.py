import pytest


@pytest.fixture(scope="session")
def small_job(tiny):
    """`small_job(**finetune)` is a config that trains on `tiles` in under a second."""

    def config(**finetune):
        recipe = {"blocks": 1, "epochs": 2, "views": 2, "batch_size": 16, "queue": 32} | finetune
        backbone = {"name": tiny["backbone"], "image_size": tiny["image_size"], "layer": tiny["layer"]}
        return {"backbone": backbone, "finetune": recipe, "audit": {"overlays": False, "styles": False}}

    return config
