"""The columns against synthetic voices, and against direct calls to the three libraries."""

import numpy as np
import opensmile
import parselmouth
import pytest
import soundfile

from benchmarks.extract import is_clean_recording
from benchmarks.plain_features import GEMAPS, extract_once_per_file
from mi_lightning import extract
from mi_lightning.features.columns import list_column_variants, list_feature_columns
from mi_lightning.features.functionals import fit_contour
from mi_lightning.features.settings import FeatureSettings

CONTOUR_SETS = ["pitch_contour", "energy_contour", "formant_contour"]


def assert_equals_direct_calls(paths):
    actual = extract(paths, workers=1)
    assert actual.pop("problem").isna().all()
    expected = extract_once_per_file(paths)
    for column in actual:
        np.testing.assert_allclose(actual[column], expected[column], 1e-3, 1e-5, err_msg=column)


def test_synthetic_speech_equals_direct_calls(synthesize_vowel, write_audio):
    voice = synthesize_vowel([130, 170, 110], (600, [1100, 1700], 2600), 1.2, noise=0.05)
    voice *= 0.55 + 0.45 * np.sin(np.arange(len(voice)) / 600)
    loud = (6 * voice).clip(-1, 1)
    gapped = np.concatenate([voice, np.zeros(4000), voice])
    assert_equals_direct_calls(
        [write_audio("a.wav", gapped), write_audio("b.wav", loud, 44100, subtype="FLOAT")]
    )


@pytest.mark.parametrize("sample_rate", [16000, 22050])
def test_hnr_is_unchanged_by_skipping_silences(synthesize_vowel, write_audio, sample_rate):
    rng = np.random.default_rng(0)
    parts = []
    for noise in (0.02, 0.3, 0.1):
        parts += [synthesize_vowel([110, 150], seconds=0.2, noise=noise), rng.normal(0, 1e-3, 5003)]
    path = write_audio("a.wav", np.concatenate(parts[:-1]), sample_rate, subtype="FLOAT")
    (value,) = extract(path, "hnr", settings=FeatureSettings(rate=sample_rate))["hnr"]
    harmonicity = parselmouth.Sound(str(path)).to_harmonicity_cc()
    assert value == pytest.approx(parselmouth.praat.call(harmonicity, "Get mean", 0, 0), abs=0.02)


def test_real_speech_equals_direct_calls(shared):
    paths = sorted((shared / "corpora/ravdess").rglob("*.flac"))[::60]
    clean_paths = list(filter(is_clean_recording, paths))
    assert len(clean_paths) >= len(paths) - 1
    assert_equals_direct_calls(clean_paths)


@pytest.mark.parametrize("sample_rate", [11025, 22050])
def test_gemaps_equals_opensmile_at_other_analysis_rates(
    synthesize_vowel, write_audio, sample_rate
):
    samples = synthesize_vowel([130, 170], noise=0.05)
    path = write_audio("a.wav", samples, sample_rate, subtype="FLOAT")
    row = extract([path], list(GEMAPS), settings=FeatureSettings(rate=sample_rate)).iloc[0]
    samples = soundfile.read(path, dtype="float32")[0]
    smile = opensmile.Smile(opensmile.FeatureSet.GeMAPSv01b)
    expected = smile.process_signal(samples - samples.mean(), sample_rate).iloc[0]
    np.testing.assert_allclose(row[list(GEMAPS)].tolist(), expected[list(GEMAPS.values())], 1e-3)


def test_sets_have_documented_widths_and_valid_columns(synthesize_vowel, write_audio):
    path = write_audio("a.wav", synthesize_vowel())
    widths = {"source": 9, "filter": 32, "emotional": 28, "linguistic": 33, "pathological": 16}
    for name, width in {**widths, "formants": 6, "egemaps": 88, "cpps": 1, "pauses": 5}.items():
        assert extract([path], name).shape == (1, width + 1)
    assert len(set(list_feature_columns())) == len(list_feature_columns())
    vowel = synthesize_vowel([120, 150, 110, 140, 120], seconds=0.6) * np.hanning(9600) ** 0.5
    noise = np.random.default_rng(0).normal(0, 1e-3, 25200)
    path = write_audio("b.wav", np.r_[vowel, np.zeros(6000), vowel] + noise)
    assert extract([path], list_feature_columns()).iloc[0, :-1].notna().all()


def test_column_variants_are_jitters_or_shimmers():
    assert list_column_variants("jitter_rap") == ["jitter_local", "jitter_rap", "jitter_ppq5"]
    assert list_column_variants("shimmer_local") == [
        "shimmer_local",
        "shimmer_apq3",
        "shimmer_apq5",
    ]
    assert list_column_variants("f0_mean") == ["f0_mean"]
    assert list_column_variants("jitter_of_my_own") == ["jitter_of_my_own"]


@pytest.mark.parametrize("f0", [52, 60, 110, 220, 400, 650])
def test_pitch_is_accurate_from_low_to_child_voices(synthesize_vowel, write_audio, f0):
    row = extract([write_audio("a.wav", synthesize_vowel(f0))], "source").iloc[0]
    assert row.f0_mean == pytest.approx(f0, rel=0.005)
    assert row.jitter_local < 0.005
    assert row.hnr > 20


@pytest.mark.parametrize("rate", [8000, 16000, 48000])
@pytest.mark.parametrize("formants", [(700, 1200, 2600), (350, 2100, 2800)])
def test_formants_are_accurate_at_any_sample_rate(synthesize_vowel, write_audio, rate, formants):
    row = extract([write_audio("a.wav", synthesize_vowel(100, formants), rate)], "formants").iloc[0]
    assert row.iloc[:3].tolist() == pytest.approx(formants, rel=0.07)


@pytest.mark.parametrize("decibels", [5, 20])
def test_hnr_equals_signal_to_noise_ratio(synthesize_vowel, write_audio, decibels):
    path = write_audio("a.wav", synthesize_vowel(noise=10 ** (-decibels / 20)))
    assert extract([path], "hnr").hnr.iloc[0] == pytest.approx(decibels, abs=1)


def test_f2_velocity_matches_known_glide(synthesize_vowel, write_audio):
    glide = write_audio("glide.wav", synthesize_vowel(110, (500, [1000, 2000], 2700), 0.5))
    steady = write_audio("steady.wav", synthesize_vowel(110))
    velocities = extract([glide, steady], "f2_velocity_mean").f2_velocity_mean
    assert velocities.iloc[0] == pytest.approx(2000, rel=0.1)
    assert velocities.iloc[1] < 200


def test_speaking_rate_counts_syllables(synthesize_vowel, write_audio):
    syllables = synthesize_vowel(seconds=2) * (
        0.55 - 0.45 * np.cos(2 * np.pi * 4 * np.arange(32000) / 16000)
    )
    row = extract([write_audio("a.wav", syllables)], ["speaking_rate", "duration"]).iloc[0]
    assert (row.speaking_rate, row.duration) == pytest.approx((4, 2))


def test_silence_noise_and_dc_offset_do_not_change_voice_features(synthesize_vowel, write_audio):
    voice, gap = synthesize_vowel([120, 150]), np.zeros(8000)
    noise = np.random.default_rng(0).normal(0, 0.03, 8000)
    variants = [voice, np.concatenate([gap, voice, gap]), voice + 0.2, np.r_[voice, gap, noise]]
    table = extract([write_audio(f"{i}.wav", samples) for i, samples in enumerate(variants)])
    for column in ("f0_mean", "f1_mean", "f2_mean"):
        assert table[column].tolist() == pytest.approx([table[column].iloc[0]] * 4, rel=0.01)
    assert table.duration.iloc[:3].tolist() == pytest.approx([1] * 3, abs=0.035)


def test_gain_is_preserved_above_full_scale(synthesize_vowel, write_audio):
    voice = synthesize_vowel([120, 150], noise=0.05)
    paths = [write_audio(f"{gain}.wav", gain * voice, subtype="FLOAT") for gain in (1, 8)]
    quiet, loud = (row for _, row in extract(paths).iterrows())
    assert loud.rms_mean == pytest.approx(8 * quiet.rms_mean)
    assert loud.loudness_mean == pytest.approx(8**0.66 * quiet.loudness_mean, rel=0.01)
    for column in ("alpha_ratio", "jitter_local", "shimmer_local", "flux_mean"):
        assert loud[column] == pytest.approx(quiet[column], rel=0.01)


def test_fit_contour_recovers_legendre_coefficients():
    x = np.linspace(-1, 1, 101)
    values = np.r_[np.nan, 7 + 2 * x - 3 * (3 * x**2 - 1) / 2, np.nan, np.nan]
    values[40:42] = np.nan
    assert list(fit_contour("a", values, 3).values()) == pytest.approx([2, -3, 0], abs=0.001)


@pytest.mark.parametrize(
    ("parameter", "contour_column", "summary_columns"),
    [
        ("f0", "f0_contour1", ["f0_mean", "f0_std"]),
        ("gain", "rms_contour1", ["rms_mean", "rms_std"]),
        ("f2", "f2_contour1", ["f2_mean", "f2_cv"]),
    ],
)
def test_contours_distinguish_rise_from_fall_unlike_summaries(
    synthesize_vowel, write_audio, parameter, contour_column, summary_columns
):
    paths = []
    for i, f0 in enumerate([100, 125, 150]):
        for ramp in np.array([[0.8, 1.25], [1.25, 0.8]]):
            ramps = dict.fromkeys(["f0", "gain", "f2"], np.ones(2)) | {parameter: ramp}
            voice = synthesize_vowel(f0 * ramps["f0"], (500, 1500 * ramps["f2"], 2700), 0.8, seed=i)
            paths.append(
                write_audio(
                    f"{len(paths)}.wav", voice * np.linspace(*ramps["gain"] ** 4, len(voice))
                )
            )
    table = extract(paths, [*CONTOUR_SETS, *summary_columns])
    rising, falling = table.iloc[::2], table.iloc[1::2]
    assert (rising[contour_column] > 0).all()
    assert (falling[contour_column] < 0).all()
    np.testing.assert_allclose(rising[summary_columns], falling[summary_columns], rtol=0.05)
