import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import Memory
from scipy import stats

from benchmarks import families
from mi_lightning import estimate
from mi_lightning.errors import InputError
from mi_lightning.estimators.published.settings import PublishedSettings


def run_estimate(*variables, **options):
    return estimate(*variables, published=False, **options)


def compute_gaussian_mi(rho):
    return -math.log(1 - rho**2) / 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_pair(rng, row_count, rho):
    x, noise = rng.standard_normal((2, row_count))
    return x, rho * x + math.sqrt(1 - rho**2) * noise


def test_units_and_monotone_changes_leave_result_unchanged(rng):
    sample = families.build_gaussian(0.5, widths=(3, 4), pair_count=2)(rng, 300)
    changed = run_estimate(np.exp(sample.x) * [1e-200, 1, 1e200], sample.y**3 + 5)
    assert changed == run_estimate(sample.x, sample.y)


def test_order_of_variables_does_not_matter(rng):
    sample = families.build_gaussian(0.5, widths=(3, 4), pair_count=2)(rng, 300)
    assert run_estimate(sample.x, sample.y).mi == run_estimate(sample.y, sample.x).mi


def test_constant_and_collinear_columns_add_nothing(rng):
    x, y = draw_pair(rng, 1000, 0.7)
    result = run_estimate(pd.DataFrame({"a": x, "flat": 3.0, "again": 2 * x}), y)
    assert result.mi == pytest.approx(compute_gaussian_mi(0.7), abs=0.07)
    assert "Constant columns dropped from x: flat." in result.notes


def test_constant_variable_gives_zero(rng):
    result = run_estimate(np.ones((50, 2)), rng.standard_normal(50))
    assert (result.mi, result.high, result.p_value) == (0, 0, 1)


@pytest.mark.parametrize("change", [np.exp, np.negative, np.float32])
def test_monotone_copy_is_infinite_and_named(rng, change):
    x = pd.DataFrame(rng.standard_normal((200, 2)), columns=["f0", "hnr"])
    result = run_estimate(
        x, pd.DataFrame({"noise": rng.standard_normal(200), "log_hnr": change(x.hnr)})
    )
    assert (result.mi, result.verdict) == (math.inf, "infinite")
    assert "log_hnr is a copy of hnr" in result.sentence()


def test_copy_with_few_levels_gives_its_entropy(rng):
    levels = rng.integers(4, size=600)
    entropy = stats.entropy(np.bincount(levels))
    assert run_estimate(levels, levels).mi == pytest.approx(entropy)
    assert run_estimate(levels * 1.0, levels * 1.0).mi == pytest.approx(entropy, abs=0.08)
    assert run_estimate(levels * 1.0, levels).mi == pytest.approx(entropy, abs=0.02)


def test_incomplete_rows_are_dropped_from_every_argument(rng):
    x, y = draw_pair(rng, 200, 0.5)
    speakers, sex = np.arange(200) % 20, np.arange(200) % 2
    clean = run_estimate(x[4:], y[4:], speakers[4:], sex[4:])
    x[0], y[1] = np.nan, -np.inf
    speakers, sex = speakers.astype(object), pd.array(sex, dtype="Int64")
    speakers[2], sex[3] = None, pd.NA
    result = run_estimate(x, y, speakers, sex)
    assert (result.dropped, result.rows, result.mi) == (4, 196, clean.mi)


def test_rows_drawn_with_replacement_are_not_read_as_dependence(rng):
    rows = rng.integers(300, size=600)
    result = run_estimate(rng.standard_normal((300, 5))[rows], rng.standard_normal((300, 9))[rows])
    assert result.mi < 0.06
    assert result.verdict == "none_found"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(5), np.zeros(5)), "at least 12 complete rows"),
        ((np.zeros(30), np.zeros(31)), "30 rows and y has 31"),
        ((np.zeros(30), np.zeros(30), np.zeros(3)), "groups has 3"),
        ((np.zeros(30), np.arange(30).astype(str)), "cast it to float"),
        ((np.zeros(4000), pd.Categorical(np.arange(4000) // 2)), "a label may have 1500"),
        ((np.zeros(10**5), pd.Categorical(np.arange(10**5) % 1250)), "a random 80,000 of the rows"),
        ((np.zeros((30, 2, 2)), np.zeros(30)), "3 dimensions"),
        ((np.zeros((30, 0)), np.zeros(30)), "empty"),
        (([[1.0, 2.0], [1.0]], [1.0, 2.0]), "differ in length"),
        ((pd.Series([np.zeros(3)] * 30), np.zeros(30)), "hold arrays"),
        ((np.zeros(30, complex), np.zeros(30)), "real numbers"),
        ((pd.DataFrame({"f0": np.ones(30), "sex": "f"}), np.zeros(30)), "floats with labels: sex"),
        ((pd.DataFrame({"a": np.ones(30), "hnr": np.nan}), np.zeros(30)), "most often in hnr"),
        ((np.zeros(30), np.zeros(30), None, np.arange(30).astype(str)), "nothing to compare"),
        ((np.zeros(30), np.zeros(30), None, None, -1), "seed must be"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        run_estimate(*arguments)


def test_tensors_work_in_inference_mode_and_leave_random_state_unchanged(rng):
    x, y = (
        torch.tensor(values, requires_grad=True).bfloat16() for values in draw_pair(rng, 300, 0.7)
    )
    before = torch.get_rng_state(), np.random.get_bit_generator().state["state"]["key"].copy()
    with torch.inference_mode():
        result = estimate(x, y, torch.arange(300) % 30, training=PublishedSettings(epochs=3))
    assert result.low < compute_gaussian_mi(0.7) < result.high
    assert result.delta == pytest.approx(result.club - result.mine)
    assert len(result.history) == 9
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_bit_generator().state["state"]["key"])


def test_calibrated_estimate_needs_no_torch():
    script = (
        "import sys, numpy, mi_lightning; x, y = numpy.random.default_rng(0).random((2, 50));"
        "mi_lightning.estimate(x, y, published=False); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_strata_with_opposite_signs_do_not_cancel(rng):
    x, y = np.hstack([draw_pair(rng, 600, 0.8), np.add(draw_pair(rng, 300, -0.5), 5)])
    result = run_estimate(x, y, given=["a"] * 600 + ["b"] * 300)
    assert result.mi == pytest.approx(
        (2 * compute_gaussian_mi(0.8) + compute_gaussian_mi(0.5)) / 3, abs=0.06
    )
    assert result.strata["b"]["mi"] == pytest.approx(compute_gaussian_mi(0.5), abs=0.07)


def test_stratum_depends_on_its_own_rows_only_so_memo_shares_it(rng, tmp_path):
    x, y = draw_pair(rng, 300, 0.6)
    corpus, speaker = np.repeat(list("abc"), 100), np.arange(300) // 5
    memo = Memory(tmp_path, verbose=0).cache
    first, second = (
        run_estimate(x[rows], y[rows], speaker[rows], corpus[rows], memo=memo)
        for rows in (slice(200), slice(100, None))
    )
    assert first.strata["b"] == second.strata["b"]
    assert len(list(tmp_path.rglob("output.pkl"))) == 3


@pytest.mark.parametrize(
    ("only", "within"), [("between", 0), ("within", 4 * compute_gaussian_mi(0.9))]
)
def test_given_speaker_measures_coupling_within_speakers(rng, only, within):
    sampler = families.build_gaussian(
        4 * compute_gaussian_mi(0.45), icc=0.5, only=only, speaker_count=10
    )
    sample = sampler(rng, 500)
    result = run_estimate(sample.x, sample.y, sample.groups, sample.groups)
    assert result.low <= within <= result.high < within + 0.4


def test_given_takes_several_columns_and_names_what_is_left_out(rng):
    x, y = draw_pair(rng, 205, 0.6)
    strata = pd.DataFrame({"corpus": ["a"] * 200 + ["b"] * 5, "sex": ["f"] * 100 + ["m"] * 105})
    result = run_estimate(x, y, given=strata)
    assert {name: each["rows"] for name, each in result.strata.items()} == {
        "a, f": 100,
        "a, m": 100,
        "b, m": 5,
    }
    assert (result.rows, result.strata["b, m"]["mi"]) == (200, None)


def test_strata_that_share_speakers_do_not_multiply_evidence(rng):
    sample = families.build_gaussian(0.3, widths=(1, 1), pair_count=1, icc=0.9)(rng, 24 * 40)
    whole = run_estimate(sample.x, sample.y, sample.groups)
    split = run_estimate(sample.x, sample.y, sample.groups, np.arange(24 * 40) // (24 * 5))
    assert split.high - split.low > 0.8 * (whole.high - whole.low)


@pytest.mark.parametrize("speakers", [2, 7])
def test_few_speakers_give_no_interval(rng, speakers):
    sample = families.build_gaussian(0, icc=0.5, speaker_count=speakers)(rng, 300)
    result = run_estimate(sample.x, sample.y, sample.groups)
    assert (result.verdict, result.low, result.high) == ("too_few", None, None)
    assert "given=speaker" in str(result)


@pytest.mark.parametrize("speakers", [2, 10])
def test_corpus_of_few_speakers_widens_interval(rng, speakers):
    parts = [
        families.build_gaussian(0.45, icc=0.5, only="within", speaker_count=count)(rng, 300)
        for count in (24, 30, speakers)
    ]
    x, y, groups = (np.concatenate([vars(p)[key] for p in parts]) for key in ("x", "y", "groups"))
    corpus = np.repeat([0, 1, 2], 300)
    result = run_estimate(x, y, pd.DataFrame({"corpus": corpus, "speaker": groups}), corpus)
    assert result.low < 0.45 < result.high
    assert (result.strata["2"]["high"] is None) == (speakers < 8)


def test_label_comes_with_its_entropy_and_probe(rng):
    label = rng.permutation(np.arange(1000) % 2)
    x = rng.standard_normal((1000, 3)) + np.outer(label, [2, 0, 0])
    result = estimate(np.array(["calm", "angry"])[label], x)
    assert result.entropy == pytest.approx(math.log(2))
    assert result.explained == pytest.approx(result.mi / math.log(2))
    assert result.accuracy == pytest.approx(stats.norm.cdf(1), abs=0.04)
    assert (result.chance, result.final) == (0.5, None)
    assert [(each["x"], each["y"]) for each in result.carriers] == [(["x"], ["y[0]"])]


def test_two_labels_match_their_table(rng):
    a, b = rng.integers(2, size=(2, 4000))
    noisy = a ^ (rng.random(4000) < 0.1)
    result = run_estimate(pd.DataFrame({"a": a > 0, "b": b.astype(str)}), noisy)
    assert result.mi == pytest.approx(math.log(2) - stats.entropy([0.1, 0.9]), abs=0.03)


def test_diagnosis_has_only_evidence_of_its_speakers(rng):
    sample = families.build_gaussian_classes(2, 1e-6, icc=0.8, per_speaker=True)(rng, 1000)
    assert run_estimate(sample.x, sample.y).verdict == "dependent"
    assert run_estimate(sample.x, sample.y, sample.groups).verdict == "too_few"


def test_one_patient_and_one_control_show_nothing_about_disease(rng):
    sample = families.build_gaussian_classes(2, 3, icc=0.5, per_speaker=True, speaker_count=2)(
        rng, 200
    )
    diagnosis = np.array(["control", "patient"])[sample.y]
    assert run_estimate(sample.x, diagnosis, sample.groups).verdict == "too_few"


def test_leak_of_identity_is_found_on_held_out_utterances(rng):
    speaker = np.arange(480) % 24
    x = 3 * rng.standard_normal((24, 16))[speaker] + rng.standard_normal((480, 16))
    result = run_estimate(x, speaker, speaker)
    assert result.mi == pytest.approx(math.log(24), abs=0.05)
    assert result.accuracy > 0.95


def test_label_that_is_constant_within_strata_cannot_be_judged(rng):
    speaker = np.arange(400) % 20
    result = run_estimate(rng.standard_normal((400, 3)), speaker % 2, speaker, speaker)
    assert (result.mi, result.entropy, result.verdict) == (0, 0, "too_few")


def test_more_columns_than_rows_give_lower_bound(rng):
    sample = families.build_embeddings(2, width=400)(rng, 350)
    result = run_estimate(sample.x, sample.y)
    assert result.mi == pytest.approx(2, abs=0.3)
    assert (result.lower_bound, result.high) == (True, math.inf)
    assert "lower bound" in result.sentence()


def test_carriers_name_columns_and_their_nats(rng):
    x = pd.DataFrame(rng.standard_normal((1500, 4)), columns=list("abcd"))
    y = pd.DataFrame(rng.standard_normal((1500, 6)), columns=list("uvwxyz"))
    y["u"] += x.a
    y["w"] = 0.7 * y.w + x.c**2
    curved = families.build_curve(lambda x: x[:, 0] ** 2, lambda _: 0.7)(rng, 1).truth
    assert run_estimate(x, y).carriers == [
        {"x": ["c"], "y": ["w"], "nats": pytest.approx(curved, abs=0.08), "kind": "curved"},
        {
            "x": ["a"],
            "y": ["u"],
            "nats": pytest.approx(math.log(2) / 2, abs=0.06),
            "kind": "linear",
        },
    ]


def test_more_permutations_allow_smaller_p_values(rng):
    x, y = draw_pair(rng, 100, 0.8)
    assert run_estimate(x, y).p_value == pytest.approx(1 / 200)
    assert run_estimate(x, y, permutations=4999).p_value == pytest.approx(1 / 5000)


def draw_unusual_variable(kind, rows, speaker, rng):
    width = int(rng.choice([1, 2, 7, 40]))
    match kind:
        case "label":
            return rng.integers(rng.integers(1, 6), size=rows)
        case "diagnosis":
            return speaker % 3
        case "rare":
            return np.arange(rows) < 1
        case "tied":
            return (rng.random((rows, width)) < rng.choice([0.02, 0.5])) * 1.0
        case "per speaker":
            return rng.standard_normal((speaker.max() + 1, width))[speaker]
        case "shared":
            return np.sin(np.outer(np.arange(rows), 1 + rng.random(width) / rows))
    return rng.standard_cauchy((rows, width))


KINDS = st.sampled_from(
    ["label", "diagnosis", "rare", "tied", "per speaker", "shared", "heavy tails"]
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    kinds=st.tuples(KINDS, KINDS),
    rows=st.sampled_from([12, 30, 120]),
    speakers=st.sampled_from([1, 2, 5, 20, 500]),
    strata=st.sampled_from([0, 1, 2, 5]),
    seed=st.integers(0, 999),
)
def test_any_input_gives_coherent_result_or_clear_error(kinds, rows, speakers, strata, seed):
    rng = np.random.default_rng(seed)
    speaker = rng.integers(speakers, size=rows)
    x, y = (draw_unusual_variable(kind, rows, speaker, rng) for kind in kinds)
    stratum = rng.integers(strata, size=rows) if strata else speaker
    try:
        result = run_estimate(x, y, speaker, stratum, permutations=39)
    except InputError as error:
        assert "given has" in str(error)
        return
    assert 0 < result.p_value <= 1
    assert 0 <= result.mi <= (math.inf if result.entropy is None else result.entropy)
    assert result.low is None or 0 <= result.low <= result.mi <= result.high
    assert "NaN" not in json.dumps(result.to_dict())
    assert "nan" not in str(result)
