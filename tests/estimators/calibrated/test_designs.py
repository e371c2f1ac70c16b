"""Covariates, items, sequences, many strata, missing values and large tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from benchmarks import design_families, families
from mi_lightning import estimate
from mi_lightning.estimators.calibrated.models import encoders


def run_estimate(*variables, **options):
    return estimate(*variables, published=False, **options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("only", ["between", "within", None])
def test_result_locates_evidence(rng, only):
    sampler = families.build_gaussian(
        0.1, widths=(1, 1), pair_count=1, icc=0.5, only=only, speaker_count=120
    )
    sample = sampler(rng, 720)
    assert run_estimate(sample.x, sample.y, sample.groups).evidence == (only or "both")


def test_numeric_given_with_many_values_becomes_covariate(rng):
    age = rng.integers(30, 85, 81)
    x, y = (age - 60) ** 2 / 100 + rng.standard_normal((2, 81))
    assert run_estimate(x, y).verdict == "dependent"
    result = run_estimate(x, y, np.arange(81), pd.DataFrame({"age": age}))
    assert (result.rows, result.covariates, result.verdict) == (81, ["age"], "none_found")
    assert "Controlled for age" in result.sentence()
    assert any("treated as a covariate" in note for note in result.notes)


def test_categorical_covariate_explains_two_labels(rng):
    site = rng.integers(3, size=900)
    x, y = rng.random((2, 900)) < 0.1 + 0.4 * site
    assert run_estimate(x, y).mi > 0.05
    assert run_estimate(x, y, covariates=site.astype(str)).high < 0.02


def test_label_given_covariate_matches_integral(rng):
    z = rng.standard_normal(3000)
    label = rng.random(3000) < special.expit(1.5 * z)
    noise = rng.standard_normal(3000)
    posterior = special.expit(1.5 * z + 2 * (2 * label + noise) - 2)
    expected = np.mean(
        [
            special.entr([p, 1 - p]).sum(axis=0).mean() * sign
            for p, sign in ((special.expit(1.5 * z), 2), (posterior, -2))
        ]
    )
    result = run_estimate(2 * label + noise + np.sin(2 * z), label, covariates=z)
    assert result.mi == pytest.approx(expected, abs=0.02)


def test_items_widen_interval_and_are_counted():
    sampler, ratios = design_families.build_process(design_families.draw_item_effects, 0.5), []
    for seed in range(4):
        sample = sampler(np.random.default_rng(seed), 480)
        plain, crossed = (
            run_estimate(sample.x, sample.y, sample.groups, items=items, permutations=39)
            for items in (None, design_families.get_positions(sample.groups))
        )
        assert crossed.items == 20
        ratios.append(crossed.standard_error / plain.standard_error)
    assert np.mean(ratios) > 1.1


def test_items_that_strata_share_count_once(rng):
    speaker, item = np.divmod(np.arange(48 * 6), 6)
    x, noise = rng.standard_normal((2, len(item)))
    result = run_estimate(x, x + noise, speaker, given=speaker % 2 == 0, items=item)
    assert result.low is None
    assert "too few items for an interval" in result.sentence()
    assert any("needs 8 items and there are 6" in note for note in result.notes)


def test_frames_against_speaker_hold_out_whole_sequences(rng):
    sequence = rng.permutation(np.arange(1200) // 20)
    speaker, x = (
        sequence // 6,
        rng.standard_normal((60, 8))[sequence] + 0.3 * rng.standard_normal((1200, 8)),
    )
    assert run_estimate(x, speaker, speaker).mi > 0.5
    result = run_estimate(x, speaker, speaker, sequences=sequence)
    assert result.mi < 0.2
    assert result.verdict != "dependent"


def test_table_sorted_by_label_keeps_power(rng):
    label = np.arange(200) < 100
    result = run_estimate(rng.standard_normal((200, 3)) + 0.4 * label[:, None], label)
    assert result.p_value == result.p_floor
    assert not any("segments" in note for note in result.notes)


def test_independent_random_walks_are_not_evidence():
    walks = np.random.default_rng(0).standard_normal((20, 2, 400)).cumsum(axis=2)
    assert sum(run_estimate(x, y, permutations=39).p_value < 0.05 for x, y in walks) <= 3


@pytest.mark.parametrize("share_speakers", [False, True])
def test_one_dependent_stratum_of_twelve_is_significant(rng, share_speakers):
    stratum, (x, y) = np.arange(480) % 12, rng.standard_normal((2, 480))
    result = run_estimate(
        x, y + 3 * x * (stratum == 0), np.arange(480) // 24 if share_speakers else None, stratum
    )
    assert "p <= 0.005" in result.sentence()


def test_slopes_of_opposite_sign_by_speaker_are_found(rng):
    speaker, (x, noise) = np.arange(400) // 20, rng.standard_normal((2, 400, 1))
    y = 0.8 * np.where(speaker % 2, 1, -1)[:, None] * x + 0.6 * noise
    result = run_estimate(x, y, speaker, speaker)
    assert result.mi == pytest.approx(-np.log(0.6), abs=0.1)


def test_encoders_do_not_learn_held_out_rows_from_centered_strata(rng, monkeypatch):
    monkeypatch.setattr(encoders, "predicts_residuals", lambda *_: True)
    speaker = np.arange(300) // 4
    x, y = rng.standard_normal((2, 300, 6))
    y[:, 0] += 0.8 * x[:, 0]
    result = run_estimate(x, y, speaker, given=speaker, permutations=39)
    assert result.mi == pytest.approx(np.log(1 + 0.8**2) / 2, abs=0.1)


def test_loss_of_rows_by_class_names_population(rng):
    label, x = np.repeat(["control", "patient"], 100), rng.standard_normal(200)
    x[[0, *range(100, 140)]] = np.nan
    result = run_estimate(x, label)
    assert result.dropped_by_class == {"control": 1, "patient": 40}
    assert "excludes 40% of patient, 1% of control" in result.sentence()
    x[:40] = np.nan
    assert run_estimate(x, label).population is None


def draw_token_runs(rng, concentration, row_count=60_000):
    """Return tokens, phones and speakers in runs of three frames, and the true MI."""
    joint = (1 - concentration) / 20 + concentration * np.eye(20)[np.arange(2000) % 20]
    joint /= joint.sum()
    token, phone = np.divmod(rng.choice(joint.size, row_count // 3, p=joint.ravel()).repeat(3), 20)
    truth = special.rel_entr(joint, np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum()
    return pd.Categorical(token), phone.astype(str), np.arange(row_count) // 1000, truth


def test_sparse_table_is_corrected_for_bias(rng):
    token, phone, speaker, truth = draw_token_runs(rng, 0.7)
    result = run_estimate(token, phone, speaker)
    # The plug-in value is 0.5 nats too high.
    assert result.mi == pytest.approx(truth, abs=0.15)
    assert result.low < truth < result.high
    assert result.normalized_mi == pytest.approx(result.mi / np.log(20), rel=0.01)


@pytest.mark.parametrize(
    ("token_count", "error_rate", "row_count"),
    [(1000, 0.2, 5000), (1000, 0.2, 80_000), (200, 0.05, 30_000), (240, 0.25, 40_000)],
)
def test_interval_covers_table_with_frequent_and_rare_cells(
    rng, token_count, error_rate, row_count
):
    """Each token stands for one of 40 phones, but at `error_rate` the phone is random."""
    token = rng.integers(token_count, size=row_count)
    phone = np.where(
        rng.random(row_count) < error_rate, rng.integers(40, size=row_count), token % 40
    )
    posterior = np.r_[1 - error_rate, np.zeros(39)] + error_rate / 40
    truth = np.log(40) - special.entr(posterior).sum()
    result = run_estimate(pd.Categorical(token), pd.Categorical(phone), np.arange(row_count) % 30)
    assert result.low <= truth <= result.high
    assert result.mi == pytest.approx(truth, abs=token_count / row_count + 0.02)


def test_sparse_table_test_is_valid_with_speaker_effects(rng):
    speaker, rejections = np.arange(12_000) // 400, 0
    for _ in range(30):
        token, phone = (
            np.concatenate(
                [rng.choice(count, 100, p=p) for p in rng.dirichlet(np.ones(count), 30)]
            ).repeat(4)
            for count in (300, 20)
        )
        rejections += (
            run_estimate(pd.Categorical(token), pd.Categorical(phone), speaker).p_value < 0.05
        )
    assert rejections <= 4
