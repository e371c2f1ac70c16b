from itertools import product

import numpy as np
import pandas as pd
import pytest

from mi_lightning.corpora.sampling import (
    allocate_rows,
    compute_balanced_order,
    draw_balanced_sample,
)


def build_crossed_rows(speaker_count=24, emotion_count=8, take_count=4):
    rows = pd.DataFrame(
        product(range(speaker_count), range(emotion_count), range(take_count)),
        columns=["speaker", "emotion", "take"],
    )
    return rows.assign(sex=rows["speaker"] % 2, id=rows.index).astype(str)


def compute_max_imbalance(values):
    """Return the largest difference between two values' counts, over all prefixes."""
    counts = pd.get_dummies(values).cumsum()
    return (counts.max(axis=1) - counts.min(axis=1)).max()


@pytest.mark.parametrize("seed", range(4))
def test_every_prefix_is_balanced(seed):
    rows = build_crossed_rows()
    order = compute_balanced_order(rows, ["emotion"], seed)
    assert sorted(order) == list(range(len(rows)))
    assert compute_max_imbalance(rows["speaker"].iloc[order]) == 1
    assert compute_max_imbalance(rows["emotion"].iloc[order]) == 1
    assert compute_max_imbalance((rows["speaker"] + "/" + rows["emotion"]).iloc[order]) == 1


@pytest.mark.parametrize("seed", range(4))
def test_two_conditions_are_both_balanced(seed):
    rows = build_crossed_rows(speaker_count=10)
    ordered = rows.iloc[compute_balanced_order(rows, ["emotion", "sex"], seed)]
    assert compute_max_imbalance(ordered["emotion"]) <= 4
    assert compute_max_imbalance(ordered["sex"]) <= 5


def test_frequent_speakers_and_labels_are_not_overrepresented():
    rows = pd.DataFrame({"speaker": ["a"] * 900 + ["b"] * 100, "id": range(1000)})
    rows["emotion"] = np.where(rows["id"] % 5, "neutral", None)
    sample = draw_balanced_sample(rows, ["emotion"], 80, seed=0)
    assert sample.groupby(["speaker", "emotion"], dropna=False).size().tolist() == [20] * 4


def test_single_row_speakers_are_balanced_over_labels():
    rows = pd.DataFrame({"id": range(100), "language": ["en"] * 80 + ["nl"] * 20})
    sample = draw_balanced_sample(rows.assign(speaker=rows["id"]), ["language"], 30, seed=1)
    assert sample["language"].value_counts().tolist() == [15, 15]


def test_sample_depends_on_seed_and_not_on_path():
    rows = build_crossed_rows()
    first, moved, reseeded = (
        draw_balanced_sample(rows.assign(path=directory + rows["id"]), ["emotion"], 50, seed)[
            "id"
        ].tolist()
        for directory, seed in [("/a/", 0), ("/b/", 0), ("/a/", 1)]
    )
    assert first == moved != reseeded


def test_failed_row_is_replaced_within_speaker_and_condition():
    rows = build_crossed_rows()
    first = draw_balanced_sample(rows, ["emotion"], 300, 0)
    second = draw_balanced_sample(rows, ["emotion"], 300, 0, set(first["id"][::7]))
    assert len(set(first["id"]) - set(second["id"])) == 43
    stratum_sizes = [sample.groupby(["speaker", "emotion"]).size() for sample in (first, second)]
    assert stratum_sizes[0].equals(stratum_sizes[1])


@pytest.mark.parametrize("conditions", [[], ["emotion"], ["sex"]])
def test_usable_rows_stay_sampled_as_failures_grow(conditions):
    rng, rows, failed, retained = (
        np.random.default_rng(0),
        build_crossed_rows(6, 3, 3),
        set(),
        set(),
    )
    while len(failed) < len(rows):
        sample = set(draw_balanced_sample(rows, conditions, 20, 0, failed)["id"])
        assert len(sample) == min(20, len(rows) - len(failed))
        assert retained <= sample and not sample & failed
        failed |= set(rng.permutation(sorted(sample))[:4])
        retained = sample - failed
    assert draw_balanced_sample(rows, conditions, 20, 0, failed).empty
    assert draw_balanced_sample(rows[:0], conditions, 20, 0).empty


@pytest.mark.parametrize("seed", range(10))
def test_allocate_rows_is_even_over_speakers_who_have_enough(seed):
    rng = np.random.default_rng(seed)
    counts, speakers = rng.geometric(0.02, 30) - 1, rng.integers(0, 8, 30)
    row_count = int(rng.integers(1, counts.sum()))
    allocation = allocate_rows(counts, speakers, row_count, rng)
    drawn, available = np.bincount(speakers, allocation), np.bincount(speakers, counts)
    assert allocation.sum() == row_count
    assert (allocation <= counts).all()
    assert (drawn[drawn < available] >= drawn.max() - 1).all()
