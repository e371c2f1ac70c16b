"""The sets `egemaps`, `cpps` and `pauses`, against direct library calls and known timing."""

import numpy as np
import opensmile
import parselmouth
import pytest
from parselmouth.praat import call

from mi_lightning import extract


@pytest.fixture(scope="module")
def speech(synthesize_vowel):
    """Two vowels with an unvoiced sound between them."""
    vowel = synthesize_vowel([130, 170, 110, 150], (600, [1100, 1700], 2600), 0.5, noise=0.05)
    vowel *= 0.6 + 0.4 * np.sin(np.arange(len(vowel)) / 400)
    fricative = np.diff(np.random.default_rng(0).normal(0, 0.02, 3201))
    samples = np.r_[vowel, fricative, vowel[::-1]]
    return (samples - samples.mean()).astype(np.float32)


def test_egemaps_equals_opensmile(speech, write_audio):
    row = extract(write_audio("a.wav", speech, subtype="FLOAT"), "egemaps").iloc[0]
    smile = opensmile.Smile(opensmile.FeatureSet.eGeMAPSv02)
    expected = smile.process_signal(speech, 16000).iloc[0]
    assert list(row.index) == [*expected.index, "problem"]
    np.testing.assert_allclose(row.iloc[:88].tolist(), expected, rtol=1e-3, atol=1e-5)


def test_egemaps_keeps_level_of_clip_over_full_scale(speech, write_audio):
    samples = 0.8 * speech / np.abs(speech).max()
    paths = [write_audio(f"{gain}.wav", gain * samples, subtype="FLOAT") for gain in (1, 2)]
    quiet, loud = (row for _, row in extract(paths, "egemaps").iterrows())
    ratios = {
        "loudness_sma3_percentile50.0": 2**0.66,
        "loudness_sma3_stddevNorm": 1,
        "spectralFlux_sma3_amean": 2,
        "spectralFluxV_sma3nz_amean": 2,
        "F0semitoneFrom27.5Hz_sma3nz_amean": 1,
    }
    assert {name: loud[name] / quiet[name] for name in ratios} == pytest.approx(ratios, rel=0.01)
    level_change = loud["equivalentSoundLevel_dBp"] - quiet["equivalentSoundLevel_dBp"]
    assert level_change == pytest.approx(20 * np.log10(2), abs=0.01)


def test_unmeasurable_egemaps_values_are_missing(synthesize_vowel, write_audio):
    vowel = synthesize_vowel([120, 140, 110, 130], noise=0.05)
    noise = np.diff(np.random.default_rng(0).normal(0, 0.05, 16000))
    signals = {"noise": noise, "faint": vowel / 500, "vowel": vowel}
    paths = [write_audio(f"{name}.wav", each, subtype="FLOAT") for name, each in signals.items()]
    table = extract(paths, "egemaps")
    problems, unvoiced = table.pop("problem"), table.filter(regex="UV|Unvoiced")

    voiced = table.filter(regex="sma3nz|VoicedSegmentLength").filter(regex="^(?!.*UV)")
    assert voiced.isna().sum(axis=1).tolist() == [58, 58, 0]
    assert unvoiced.isna().sum(axis=1).tolist() == [0, 0, 7]
    assert table.filter(regex="^(loudness|mfcc._)").notna().all(axis=None)
    assert not (table.filter(regex="[Mm]ean") == 0).any(axis=None)
    assert problems.iloc[0] == "has no voiced speech"
    assert problems.iloc[2].startswith("has no unvoiced frames")


def compute_praat_cpps(samples, ceiling=330):
    sound = parselmouth.Sound(samples - samples.mean(), 16000)
    cepstrogram = call(sound, "To PowerCepstrogram", 60, 0.002, 5000, 50)
    arguments = "no", 0.01, 0.001, 60, ceiling, 0.05, "Parabolic", 0.001, 0, "Straight", "Robust"
    return call(cepstrogram, "Get CPPS", *arguments)


def test_cpps_equals_praat_and_falls_with_noise(synthesize_vowel, write_audio):
    signals = [synthesize_vowel(140, seconds=0.4, noise=noise) for noise in (0.003, 0.3)]
    signals.append(np.diff(np.random.default_rng(0).normal(0, 0.05, 6401)))
    paths = [write_audio(f"{i}.wav", each, subtype="FLOAT") for i, each in enumerate(signals)]
    values = extract(paths, "cpps")["cpps"].tolist()
    assert values == pytest.approx(list(map(compute_praat_cpps, signals)), abs=0.01)
    assert values == sorted(values, reverse=True)


def test_cpps_finds_peak_of_high_voice(synthesize_vowel, write_audio):
    samples = synthesize_vowel(420, seconds=0.4, noise=0.05)
    (value,) = extract(write_audio("a.wav", samples, subtype="FLOAT"), "cpps")["cpps"]
    assert value == pytest.approx(compute_praat_cpps(samples, ceiling=1.1 * 420), abs=0.01)
    assert value > compute_praat_cpps(samples)


@pytest.mark.parametrize("snr_db", [60, 15])
def test_pauses_have_known_durations(snr_db, synthesize_vowel, write_audio):
    syllable = synthesize_vowel(seconds=0.3) * np.hanning(4800) ** 0.25
    # The second silence is a stop closure, and the third holds a click.
    silences = [np.zeros(round(16000 * seconds)) for seconds in (0.5, 0.1, 0.9, 0.4, 0.7)]
    silences[2][7000:7020] = 0.1
    samples = np.concatenate([part for each in silences for part in (each, syllable)][:-1])
    noise = np.diff(np.random.default_rng(0).normal(0, 2**-0.5, len(samples) + 1))
    samples += noise * syllable.std() * 10 ** (-snr_db / 20)
    row = extract(write_audio("a.wav", samples), ["pauses", "pause_count", "pause_mean"]).iloc[0]

    expected = {
        "pause_count": 2,
        "pause_rate": 2 / 2.6,
        "pause_fraction": 1.3 / 2.6,
        "pause_mean": 0.65,
        "pause_max": 0.9,
        "run_mean": 1.3 / 3,
        "articulation_rate": 4 / 1.3,
    }
    assert row.drop("problem").to_dict() == pytest.approx(expected, rel=0.04)


def test_soft_voicing_is_not_pause(synthesize_vowel, write_audio):
    path = write_audio("a.wav", synthesize_vowel(seconds=1.5) * np.repeat([1, 0.15, 1], 8000))
    table = extract(path, "pauses")
    assert table["problem"].isna().all()
    assert table.iloc[0, :4].tolist() == pytest.approx([0, 0, 0, 1.5], abs=0.02)
    assert extract(path, "pause_mean")["problem"].item().startswith("has no pause")
