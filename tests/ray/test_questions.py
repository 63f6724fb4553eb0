"""The other questions, on a head and two workers."""

import numpy as np
import pytest
from PIL import Image

import mining
from benchmarks.sameness import differences

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("own_cache")]


@pytest.mark.parametrize("has_labels", [False, True], ids=["groups", "predictions"])
def test_a_question_with_where_and_within_gives_the_same_on_both_engines(on_ray, tiny, tmp_path, has_labels):
    """Each image has a red or a green square. The model calls most of the red ones wrong."""
    random, labels, predictions = np.random.default_rng(0), ["path,site,age" + ",label" * has_labels], ["path,pred"]
    for number in range(90):
        picture = Image.fromarray(random.integers(96, 160, (4, 4, 3), np.uint8)).resize((32, 32))
        left, top = random.integers(2, 16, 2).tolist()
        picture.paste(("red", "lime")[number % 2], (left, top, left + 14, top + 14))
        picture.save(tmp_path / f"{number}.png")
        label, is_wrong = number // 2 % 2, number % 2 == 0 and number % 7 > 0
        labels.append(f"{number}.png,{'xy'[number % 3 > 0]},{number}" + f",{'ab'[label]}" * has_labels)
        predictions.append(f"{number}.png,{'ab'[label ^ is_wrong]}")
    (source := tmp_path / "labels.csv").write_text("\n".join(labels))
    (table := tmp_path / "model.csv").write_text("\n".join(predictions))
    asked = {"where": "age > 3", "within": "site", "config": {"audit": {"overlays": False}}} | tiny
    asked |= {"predictions": table} if has_labels else {"source_options": {"category_column": "none"}}
    here = mining.mine(source, tmp_path / "here", **asked)
    assert here.runs[0].settings.question.groups != has_labels and len(here.patterns()) > 0
    assert differences(mining.mine(source, tmp_path / "there", engine=on_ray, **asked), here) == []
