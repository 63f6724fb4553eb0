import pytest


@pytest.fixture(scope="session")
def small_job():
    """`small_job(**finetune)` is a config that trains in a second or two."""

    def config(**finetune):
        recipe = {"blocks": 1, "epochs": 2, "views": 2, "batch_size": 16, "queue": 32} | finetune
        backbone = {"name": "resnet18.a1_in1k", "image_size": 96, "layer": "layer3"}
        return {"backbone": backbone, "finetune": recipe}

    return config
