"""MI does not depend on the basis of an embedding, on its width, or on how a column is coded."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import design_families, families
from mi_lightning import estimate


def run_estimate(*variables, **options):
    return estimate(*variables, published=False, permutations=39, **options)


def change_basis(x, change, rng):
    axes, deviations, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    match change:
        case "rotate":
            return families.rotate_columns(rng, x)
        case "rescale":
            return families.rotate_columns(rng, x * np.geomspace(1, 1e-2, x.shape[1]))
        case "decorrelate":
            return axes * deviations
        case "whiten":
            return axes
    return np.hstack([x, rng.standard_normal((len(x), 3))])


@pytest.mark.parametrize(
    "sampler",
    [
        families.build_gaussian(1.5, widths=(130, 6)),
        families.build_gaussian_classes(5, 2, width=135),
    ],
    ids=["linear", "classes"],
)
def test_change_of_basis_moves_mi_by_less_than_its_error(sampler):
    rng = np.random.default_rng(0)
    sample = sampler(rng, 400)
    y = sample.y if sample.y.ndim == 2 else sample.y.astype(str)
    reference = run_estimate(sample.x, y)
    tolerance = max(reference.standard_error, 0.05 * reference.mi)
    for change in "rotate", "rescale", "decorrelate", "whiten", "add noise columns":
        result = run_estimate(change_basis(sample.x, change, rng), y)
        assert result.mi == pytest.approx(reference.mi, abs=tolerance), change


def test_estimate_has_no_jump_as_columns_pass_rows():
    rng = np.random.default_rng(0)
    factors, noise = rng.standard_normal((300, 6)), rng.standard_normal((300, 400))
    x, y = factors @ rng.standard_normal((6, 400)) + noise, factors[:, 0] + rng.standard_normal(300)
    results = [
        run_estimate(x[:, :width], y) for width in (140, 149, 151, 170, 205, 215, 255, 265, 400)
    ]
    assert np.abs(np.diff([result.mi for result in results])).max() < 2 * results[-1].standard_error
    assert results[-1].mi == pytest.approx(np.log(2) / 2, abs=0.1)


def test_one_informative_column_among_more_columns_than_rows_is_found():
    rng = np.random.default_rng(0)
    label, x = rng.random(200) < 0.5, rng.standard_normal((200, 600))
    x[:, 417] += 3 * label
    result = run_estimate(x, label)
    assert result.mi == pytest.approx(0.53, abs=0.12)
    assert result.carriers[0]["x"] == ["x[417]"]
    assert result.probe_bound <= result.high


def test_integer_score_equals_its_float_form():
    sampler = design_families.build_process(design_families.draw_independent, 0.4, widths=(5, 1))
    sample = design_families.round_y(None, sampler(np.random.default_rng(0), 480))
    result = run_estimate(sample.x, sample.y, sample.groups)
    assert result == run_estimate(sample.x, sample.y.astype(float), sample.groups)
    assert result.codings == {"y": "ordered"}
    assert result.low < 0.4 < result.high


def test_integer_ids_equal_their_text_form():
    sample = families.build_gaussian_classes(6, 1.5, width=5)(np.random.default_rng(0), 400)
    result, text = (run_estimate(sample.x, y) for y in (sample.y, sample.y.astype(str)))
    assert result.codings == {"y": "unordered"}
    assert (result.mi, result.entropy) == (text.mi, text.entropy)


def test_binary_floats_equal_their_labels():
    rng = np.random.default_rng(0)
    x = rng.random(200) < 0.5
    y = x ^ (rng.random(200) < 0.05)
    assert run_estimate(x * 1.0, y * 1.0).mi == run_estimate(x, y).mi


def test_distinct_integer_ages_do_not_name_speaker():
    rng = np.random.default_rng(0)
    speaker = np.arange(200) // 10
    x = rng.standard_normal((20, 3))[speaker] + 0.3 * rng.standard_normal((200, 3))
    result = run_estimate(x, rng.permutation(np.arange(20, 80))[speaker], speaker)
    assert result.verdict != "dependent"
    assert result.entropy is None
    assert run_estimate(x, speaker + 1, speaker.astype(str)).mi > 2


@pytest.mark.parametrize("as_categories", [False, True])
def test_stack_of_codebooks_is_reported_by_codebook(as_categories):
    rng = np.random.default_rng(0)
    phone = rng.integers(6, size=1500)
    stack = pd.DataFrame(
        {
            "first": rng.permutation(24)[4 * phone + rng.integers(4, size=1500)],
            "second": rng.integers(24, size=1500),
        }
    )
    result = run_estimate(stack.astype("category") if as_categories else stack, phone.astype(str))
    entropy = stats.entropy(np.bincount(phone))
    assert [each["mi"] for each in result.codebooks.values()] == pytest.approx(
        [entropy, 0], abs=0.02
    )
    assert (result.mi, result.normalized_mi, result.lower_bound) == (
        pytest.approx(entropy),
        pytest.approx(1),
        True,
    )
