"""The visual words that explain a model's errors, on a GPU."""

import numpy as np
import torch
from torch.nn.functional import normalize

from mining.execution.devices import find_devices, using_device
from mining.features.tokens import as_tensor
from mining.pipeline.vocabulary import visual_words


def test_a_thing_in_one_cell_of_a_few_images_gets_a_word(gpus):
    random = np.random.default_rng(0)
    tokens, thing = random.normal(size=(100, 32, 64)), random.normal(size=64)
    tokens[:10, 0] = thing + 0.3 * random.normal(size=(10, 64))
    with using_device(find_devices("cuda")[0]), torch.cuda.device("cuda:0"):
        words = visual_words(normalize(as_tensor(tokens.astype(np.float32)), dim=2), random).cpu().numpy()
    assert (words @ thing).max() > 0.98 * np.linalg.norm(thing)
