"""`--predictions`: reading them, the search for slices, and the job."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import mining
from mining.collection import read_collection
from mining.collection.tables.predictions import read_predictions
from mining.execution.engine import LocalEngine
from mining.execution.progress import Progress
from mining.features.embedder import Embedder
from mining.pipeline import explaining
from mining.validation.slices import Errors, errors_needed, find_slices
from ray_jobs.cli.summary import print_summary

pytestmark = pytest.mark.long


@pytest.fixture
def pets(tmp_path):
    for path in "cat/1.jpg", "cat/2.jpg", "Hot dog/1.jpg", "Hot dog/3.jpg":
        (file := tmp_path / "pets" / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(file)
    return read_collection(tmp_path / "pets")


@pytest.mark.parametrize(
    "text",
    [
        "path,prediction\ncat/1.jpg,hot_dog\nHot dog/3.jpg,CAT\ncat/2.jpg,\n",
        "\ufeffFile;Label;Predicted class;p\r\n1.jpg;cat;Hot dog;0,9\r\n3;Hot dog;cat;0,7\r\n",
        ",filename,y_pred\n0,C:\\data\\pets\\cat\\1.JPG,0\n1,C:\\data\\pets\\Hot dog\\3.jpg,1.0\n",
        "image,prob_cat,prob_hot_dog\n{root}/cat/1.jpg,0.2,0.8\n{root}/Hot dog/3.jpg,9e-1,0.1\n",
        "id,label\npets/cat/1.jpg,Hot dog\npets/Hot dog/3.jpg,cat\n",
        "cat/1.jpg\tHot dog\nHot dog/3.jpg\tcat\n",
    ],
)
def test_predictions_are_read_as_people_save_them(pets, tmp_path, text):
    (file := tmp_path / "model.csv").write_text(text.format(root=pets.root), encoding="utf-8")
    assert read_predictions(file, pets).by_path == {"cat/1.jpg": {"Hot dog"}, "Hot dog/3.jpg": {"cat"}}


def test_rows_that_match_no_image_are_named(pets, write_csv):
    file = write_csv("path prediction", [("cat/1.jpg", "cat"), ("cat/9.jpg", "cat"), ("cat/2.jpg", "bird")])
    unmatched, unknown = read_predictions(file, pets).notes
    assert "match no image: cat/9.jpg" in unmatched and "bird" in unknown


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("path prediction", ("bird/7.jpg", "cat"), "no prediction for any image.*bird/7.jpg"),
        ("path prediction", ("cat/1.jpg", "0.93"), "predicts 0.93, but the categories are"),
        ("path prediction", ("1.jpg", "cat"), "could be"),
        ("path loss epoch", ("cat/1.jpg", 1, 2), "no column of predictions"),
        ("path prediction", ("cat/1.jpg", "Hot dog"), "wrong on 1 of 1 images.*needs 4"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(pets, write_csv, tmp_path, header, row, expected):
    with pytest.raises(mining.InputError, match=expected):
        mining.mine(pets.source, tmp_path / "out", predictions=write_csv(header, [row]))


def search(scores, wrong, classes, seed=0, areas=None):
    errors = [Errors(among, wrong & among) for among in (classes >= 0, classes == 0, classes == 1)]
    priors = np.full(scores.shape[1], 1 / scores.shape[1])
    areas = scores[:, :0] if areas is None else areas
    slices = find_slices(scores, priors, np.zeros(len(priors), bool), areas, errors, classes, seed)
    return [each for each in slices if each.p_value <= 0.05]


def test_a_shared_cause_is_pooled_and_another_stays_with_its_class():
    random, classes = np.random.default_rng(0), np.arange(400) % 2
    scores = random.random((400, 20))
    scores[:, 4] = scores[:, 3] + 0.05 * random.random(400)  # the same cause again
    chances = np.where((scores[:, 3] > 0.9) | ((scores[:, 7] > 0.85) & (classes == 1)), 0.8, 0.03)
    shared, own = sorted(search(scores, random.random(400) < chances, classes))
    assert (shared.errors, shared.candidate in (3, 4), own.errors, own.candidate) == (0, True, 2, 7)
    assert own.threshold == pytest.approx(0.85, abs=0.03)


def test_of_words_that_find_the_same_images_the_one_that_fills_them_is_taken():
    random, classes, cause = np.random.default_rng(0), np.arange(200) % 2, np.arange(200) < 20
    scores, areas = random.random((2, 200, 3))
    scores[:20, 0] += 1  # a background's edge
    scores[2:20, 1] += 1  # the background, which is missed twice
    areas[cause] += [0.1, 0.5, 0.9]  # the last has nothing to do with the errors
    assert [each.candidate for each in search(scores, cause, classes)] == [0]
    assert search(scores, cause, classes, areas=areas)[0].candidate == 1


def test_random_errors_are_seldom_explained_even_if_one_class_is_harder():
    random, classes = np.random.default_rng(0), np.arange(80) % 2
    scores = random.random((80, 6)) + classes[:, None]
    runs = (search(scores, random.random(80) < np.where(classes, 0.5, 0.1), classes, seed) for seed in range(100))
    assert sum(map(bool, runs)) <= 9  # 5 are expected


def test_the_errors_that_are_said_to_do_give_about_an_even_chance():
    random, needed, found = np.random.default_rng(0), errors_needed(1 / 10, share=0.1, rate_ratio=5), 0
    for seed in range(30):
        scores = random.random((300, 10))
        weights = np.where(scores[:, 0] > 0.9, 5.0, 1.0)
        wrong = np.isin(np.arange(300), random.choice(300, needed, replace=False, p=weights / weights.sum()))
        found += bool(search(scores, wrong, np.arange(300) % 2, seed))
    assert 6 <= found <= 24


class PicklingEngine(LocalEngine):
    """Sends work as a cluster would."""

    def map(self, work, items, placement):
        from ray import cloudpickle

        return super().map(*cloudpickle.loads(cloudpickle.dumps((work, items))), placement)


def test_the_cause_of_the_errors_is_boxed_and_the_plain_run_stays(write_csv, tiny, tmp_path, monkeypatch, capsys):
    random, truth, squares = np.random.default_rng(0), {}, {}
    for number in range(160):
        truth[path := f"{'ab'[number % 2]}/{number}.png"] = "ab"[number % 2]
        picture = Image.fromarray(random.integers(64, 192, (4, 4, 3), np.uint8)).resize((32, 32))
        picture.paste(("red", "lime")[number % 2], (0, 0, 8, 8))
        if number < 24:
            squares[path] = left, top = random.integers(10, 22, 2).tolist()
            picture.paste("blue", (left, top, left + 10, top + 10))
        (file := tmp_path / "images" / path).parent.mkdir(parents=True, exist_ok=True)
        picture.save(file)

    def mine(wrong=None, name="model.csv"):
        rows = [
            (path, "ab"[label == "a"] if wrong and n in wrong else label)
            for n, (path, label) in enumerate(truth.items())
        ]
        asked = {"predictions": write_csv("path prediction", rows, name)} if wrong else {}
        config = {"audit": {"overlays": False}}
        return mining.mine(
            tmp_path / "images", tmp_path / "out", config=config, engine=PicklingEngine(), **asked, **tiny
        )

    plain = mine()
    monkeypatch.setattr(Embedder, "_embed_batch", lambda *_: pytest.fail("embedded again"))
    catalog = mine({*range(18), 50, 61, 72, 83})
    [cause] = catalog.patterns("any class (wrong)").to_pylist()
    boxes = catalog.occurrences(cause["pattern_id"]).to_pylist()
    for box in boxes[:10]:
        centre = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])
        assert abs(centre - squares[box["path"]] - 5).max() <= 6
    wrong = sum(list(truth).index(box["path"]) in {*range(18), 50, 61, 72, 83} for box in boxes)
    rate, other_rate = wrong / len(boxes), (22 - wrong) / (160 - len(boxes))
    sentence = f"wrong on {rate:.0%} of the {len(boxes)} images with this, and on {other_rate:.0%} of the others"
    assert json.loads(cause["details"])["errors"]["summary"] == sentence
    print_summary(catalog)
    assert sentence in capsys.readouterr().out
    matched = mining.match(catalog, tmp_path / "images", pattern=[cause["pattern_id"]])
    assert set(matched["path"].to_pylist()) == {box["path"] for box in boxes}

    print_summary(catalog := mine(set(range(30, 160, 17)), "other.csv"))
    assert "no cause stands out in 8 errors" in capsys.readouterr().out
    assert len(catalog.runs) == 3 and catalog.patterns("a") == plain.patterns("a")
    assert catalog.query("FROM images ORDER BY path") == plain.query("FROM images ORDER BY path")

    [changes] = mining.update(catalog, progress=(told := Mock(wraps=Progress())))
    assert changes.run_id == plain.runs[0].run_id and "run `mine --predictions` again" in str(told.note.mock_calls)

    def first_known(_population, _rows, candidates, _seed):
        assert {row["pattern_id"] for row in candidates.known} == set(mined["pattern_id"].to_pylist())
        return [explaining.Cause("a (wrong)", candidates.words, candidates.known[0]["threshold"], 0.01)]

    mined = plain.query("FROM patterns WHERE confirmed AND kind = 'region'")
    monkeypatch.setattr(explaining, "find_causes", first_known)
    [reused] = (catalog := mine(set(range(8)), "third.csv")).patterns("a (wrong)").to_pylist()
    before, after = (
        set(catalog.occurrences(pattern)["path"].to_pylist())
        for pattern in (json.loads(reused["details"])["from_pattern"], reused["pattern_id"])
    )
    assert before and before <= after
