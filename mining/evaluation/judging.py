"""What the sections that train a classifier share: its classes, and the figures that they give of it."""

from typing import Any

import numpy as np

from mining.evaluation import metrics
from mining.evaluation.context import Images


def class_truths(categories: list[str], fit: Images, held_out: Images) -> list[np.ndarray]:
    """Where no image has two of the categories, those that have none form one more class."""
    labels = fit.categories + held_out.categories
    truth = np.array([[name in own for name in categories] for own in labels], bool).reshape(
        len(labels), len(categories)
    )
    outside = truth.sum(axis=1) == 0
    if truth.sum(axis=1).max(initial=0) == 1 and outside[: len(fit)].any():
        truth = np.column_stack([truth, outside])
    return np.split(truth, [len(fit)])


def classifier_figures(truth: np.ndarray, decisions: np.ndarray, single: bool) -> dict[str, Any]:
    if not single:
        return {"mean_average_precision": float(metrics.mean_average_precision(truth, decisions))}
    return {"accuracy": float(metrics.correct(truth, decisions).mean()), "macro_f1": metrics.macro_f1(truth, decisions)}


def lead_figures(name: str, truth: np.ndarray, ours: np.ndarray, theirs: np.ndarray, single: bool) -> dict[str, float]:
    """Of a classifier over a baseline, in accuracy or in mean average precision, with its paired 95% interval."""
    if single:
        right = metrics.correct(truth, ours), metrics.correct(truth, theirs)
        lead, (low, high) = right[0].mean() - right[1].mean(), metrics.accuracy_difference_interval(*right)
    else:
        lead = metrics.mean_average_precision(truth, ours) - metrics.mean_average_precision(truth, theirs)
        low, high = metrics.precision_difference_interval(truth, ours, theirs)
    return {name: float(lead), "lead_low": low, "lead_high": high}
