"""The losses, the joint softmax and the queues, against their formulas written out as loops."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from mining.execution.team import Team
from mining.finetuning.objective import Objective
from mining.finetuning.queues import Entries, Queues
from mining.finetuning.softmax import SCALE, JointSoftmax, cross_entropy
from mining.miners.vigmm_parm.losses import MARGIN, multi_pattern_loss, sampled_triplet_loss
from mining.settings import FinetuneSettings

ALONE = Team(print)
CHANNELS = 24
seeds = st.integers(0, 2**16)


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def around(axes, seed=0):
    """A unit feature near each of the axes."""
    return normalize(torch.eye(CHANNELS)[list(axes)] + 0.02 * normal(seed, len(axes), CHANNELS)).numpy()


def entries(axes, category=0, seed=0):
    return Entries(np.full(len(axes), category), around(axes, seed))


@given(seeds, st.lists(st.sampled_from("+-0"), min_size=1, max_size=7))
def test_the_metric_losses_are_their_formulas(seed, parts):
    anchor, *samples = normalize(normal(seed, len(parts) + 1, 5))
    near, far = ([each for each, part in zip(samples, parts, strict=True) if part == sign] for sign in "+-")
    given = (torch.stack(samples) @ anchor)[None], *(torch.tensor([[p == sign for p in parts]]) for sign in "+-")

    triplets = [max(anchor.dist(p).item() - anchor.dist(n).item() + MARGIN, 0) for p in near for n in far]
    assert sampled_triplet_loss(*given).item() == pytest.approx(np.mean(triplets or [0]), abs=1e-4)
    gaps = [math.exp(anchor @ n - anchor @ p) for p in near for n in far]
    assert multi_pattern_loss(*given).item() == pytest.approx(math.log(1 + sum(gaps)), abs=1e-4)


@given(seeds, st.integers(1, 4), st.integers(1, 5))
def test_a_class_scores_the_peak_of_its_active_maps(seed, classes, slots):
    places, patterns = normal(seed, 3, 6, 8), normal(seed + 1, classes, slots, 8)
    active = normal(seed + 2, classes, slots) > 0
    active[:, -1] = True
    softmax = JointSoftmax(patterns, active, places.mean(dim=(0, 1)), torch.tensor(2.0))
    scores, peaks = softmax(places)
    for image, tokens in enumerate(softmax.tokens(places)):
        for label in range(classes):
            responses = tokens @ normalize(patterns[label, active[label]]).T
            assert scores[image, label].item() == pytest.approx(responses.max().item(), abs=1e-5)
            assert peaks[image, label] == responses.amax(dim=1).argmax()


def test_cross_entropy_is_torchs_and_an_images_labels_do_not_compete():
    scores, labels = normal(0, 6, 4) / 4, torch.tensor([0, 1, 2, 3, 1, 1])
    expected = torch.nn.functional.cross_entropy(SCALE * scores, labels, reduction="none")
    torch.testing.assert_close(cross_entropy(scores, torch.eye(4, dtype=bool)[labels]), expected)
    assert cross_entropy(torch.tensor([[1.0, 0.5, -1.0]]), torch.tensor([[True, True, False]])) < 1e-6


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4))
def test_a_queue_keeps_the_newest_features_of_its_own_category(sizes):
    queues, numbers = Queues(2, 1, FinetuneSettings(queue=16)), np.arange(1.0, sum(sizes) + 1)
    for part in np.split(numbers, np.cumsum(sizes)[:-1]):
        queues.enqueue([Entries(np.ones(len(part), int), part[:, None])])
    assert set(queues.features[1].flatten().tolist()) - {0} == set(numbers[-16:])
    assert not queues.features[0].any()


@pytest.mark.parametrize("modes", [3, 5])
def test_the_positive_shares_the_anchors_mode_and_the_negatives_are_the_other_modes(modes):
    queues = Queues(1, CHANNELS, FinetuneSettings(sampling="gmm", components=modes))
    queues.enqueue([entries(np.arange(100) % modes)])
    queues.refit(0, ALONE)
    samples, positive, negative = queues.draw(entries(range(modes), seed=1), seed=0)
    for mode, drawn in enumerate(samples.argmax(dim=2)):
        assert drawn[positive[mode]].tolist() == [mode]
        assert sorted(drawn[negative[mode]].tolist()) == [other for other in range(modes) if other != mode]


def test_the_patterns_follow_the_queue_and_a_refit_keeps_what_was_learnt():
    objective = Objective(1, torch.zeros(1, 1, CHANNELS), FinetuneSettings())
    objective.queues.enqueue([entries(np.arange(128) % 3)])
    objective.refit(0, ALONE)
    patterns, active = objective.softmax.patterns.data[0], objective.softmax.active[0]
    assert sorted(patterns[active].argmax(dim=1).tolist()) == [0, 1, 2]

    patterns[active] += torch.eye(CHANNELS)[-1]  # as if training had found this channel to matter
    objective.queues.enqueue([entries(np.arange(128) % 8)])
    objective.refit(1, ALONE)
    assert active.sum() == 8
    assert normalize(patterns[active])[:, -1].min() > 0.6


def loss_of(places, labels, **settings):
    objective = Objective(2, torch.zeros(1, 1, CHANNELS), FinetuneSettings(**settings))
    objective.queues.enqueue([entries(np.arange(60) % 3), entries(np.arange(60) % 3 + 3, category=1)])
    objective.refit(0, ALONE)
    return objective(places, labels, seed=0).loss.item()


def test_the_total_is_cross_entropy_plus_the_weighted_triplet_loss():
    batch = normal(0, 6, 4, CHANNELS), torch.eye(2, dtype=bool).repeat(3, 1)
    entropy, triplet = loss_of(*batch, loss="ce"), loss_of(*batch, loss="triplet", balance=1)
    assert entropy > 0 < triplet
    assert loss_of(*batch) == pytest.approx(entropy + 0.8 * triplet)


def test_self_enhancement_pulls_views_together_and_pushes_other_images_away():
    def loss(*axes):  # two images, each in two views
        return loss_of(torch.eye(CHANNELS)[list(axes), None], torch.eye(2, dtype=bool), sampling="ses", loss="triplet")

    assert loss(0, 1, 0, 1) == 0
    assert loss(0, 0, 0, 0) == pytest.approx(2 * 0.8 * MARGIN)
    assert loss(0, 1, 1, 0) > loss(0, 0, 0, 0)
