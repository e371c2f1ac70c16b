"""Hum, clicks and cancelling channels must not change the features of the speech."""

import numpy as np
import pytest
from scipy.signal import lfilter

from mi_lightning import extract
from mi_lightning.errors import InputError
from mi_lightning.features.hum import remove_hum
from mi_lightning.features.settings import FeatureSettings
from mi_lightning.features.trimming import remove_end_clicks

SAMPLE_RATE = 16000
COLUMNS = ["f0_mean", "hnr", "duration", "f1_mean", "rms_mean", "centroid_mean"]
HUM_SPECTRA = {
    "sine": [1],
    "harmonics": [1, 0.4, 0.7, 0.1, 0.3],
    "rectified": [0, 1, 0, 0.5, 0, 0.2],
    "buzz": 1 / np.arange(1, 40),
}


def pad_with_noise(samples, seconds=0.7):
    padded = np.pad(samples, round(seconds * SAMPLE_RATE))
    return padded + np.random.default_rng(1).normal(0, 3e-4, len(padded))


def synthesize_hum(frequency, spectrum, sample_count, rms, drift=0.0):
    """`drift` is in Hz per second, around `frequency` at the midpoint."""
    times = np.arange(sample_count) / SAMPLE_RATE
    phase = 2 * np.pi * (frequency + drift * (times / 2 - times.mean())) * times
    hum = sum(gain * np.sin(k * phase + k**2) for k, gain in enumerate(HUM_SPECTRA[spectrum], 1))
    return rms * hum / hum.std()


def assert_same_features(path, reference_path, rtol=0.02, columns=COLUMNS):
    table = extract([path, reference_path], columns)
    assert table.problem.isna().all()
    np.testing.assert_allclose(*table[columns].to_numpy(), rtol=rtol)
    return table


@pytest.mark.parametrize("spectrum", HUM_SPECTRA)
@pytest.mark.parametrize("seed", range(3))
def test_hum_does_not_change_features(synthesize_vowel, write_audio, spectrum, seed):
    rng = np.random.default_rng([seed, len(spectrum)])
    vowel = synthesize_vowel(rng.uniform(90, 250) * np.array([0.93, 1.07]), noise=0.05)
    clean = pad_with_noise(vowel)
    frequency = rng.choice([50, 60]) + rng.uniform(-0.3, 0.3)
    level = vowel.std() * 10 ** rng.uniform(-1.3, -0.4)
    noisy = clean + synthesize_hum(frequency, spectrum, len(clean), level)
    sample_rate = [8000, 16000, 44100][seed]
    table = assert_same_features(
        write_audio("hum.wav", noisy, sample_rate), write_audio("clean.wav", clean, sample_rate)
    )
    assert "Mains hum was subtracted from 1 of 2 clips." in table.attrs["remarks"]


@pytest.mark.parametrize("spectrum", ["sine", "rectified"])
def test_hum_is_removed_from_vowel_without_pauses(synthesize_vowel, write_audio, spectrum):
    clean = synthesize_vowel([165, 175], seconds=2, noise=0.05)
    noisy = clean + synthesize_hum(50, spectrum, len(clean), clean.std() / 4)
    assert_same_features(write_audio("hum.wav", noisy), write_audio("clean.wav", clean))


def test_drifting_hum_is_removed_and_not_added_to_muted_audio(synthesize_vowel):
    clean = np.tile(pad_with_noise(synthesize_vowel([110, 140]), 0.3), 12)
    frequency = np.linspace(49.9, 50.1, len(clean))
    noisy = clean + 0.05 * np.sin(2 * np.pi * np.cumsum(frequency) / SAMPLE_RATE)
    cleaned = remove_hum(np.r_[noisy, np.zeros(5000)].astype(np.float32), SAMPLE_RATE)
    assert np.std(cleaned[: len(clean)] - clean) < 0.05 / 30
    assert not cleaned[len(clean) :].any()


@pytest.mark.parametrize("spectrum", HUM_SPECTRA)
@pytest.mark.parametrize(("drift", "gain_depth"), [(0.06, 0), (-0.06, 0), (0, 0.2)])
def test_modulated_hum_is_attenuated_by_30_db(synthesize_vowel, spectrum, drift, gain_depth):
    clean = np.tile(pad_with_noise(synthesize_vowel([110, 140]), 0.33), 3)
    hum = synthesize_hum(50, spectrum, len(clean), 0.02, drift)
    hum *= 1 + gain_depth * np.sin(np.linspace(0, 8, len(clean)))
    cleaned = remove_hum((clean + hum).astype(np.float32), SAMPLE_RATE)
    assert np.std(cleaned - clean) < 0.02 * 10 ** (-30 / 20)


@pytest.mark.parametrize("f0", [50, 60, [58, 62], 100, 120, 150, 180])
def test_steady_voice_at_mains_frequency_is_not_hum(synthesize_vowel, f0):
    vowel = synthesize_vowel(f0, noise=0.03)
    envelope = 0.55 - 0.45 * np.cos(np.arange(len(vowel)) / 600)
    two_vowels = np.r_[vowel, np.zeros(3 * SAMPLE_RATE), synthesize_vowel(200)]
    for samples in (vowel, pad_with_noise(vowel), vowel * envelope, two_vowels):
        samples = samples.astype(np.float32)
        assert remove_hum(samples, SAMPLE_RATE) is samples


@pytest.mark.parametrize(("f0", "seconds"), [(90, 1), (110, 0.4), (130, 0.6), (140, 0.4)])
def test_steady_voice_near_mains_harmonic_is_not_hum(synthesize_vowel, f0, seconds):
    samples = synthesize_vowel(f0, seconds=seconds).astype(np.float32)
    assert remove_hum(samples, 16000) is samples


@pytest.mark.parametrize("frequency", [5, 12])
def test_rumble_does_not_change_features(synthesize_vowel, write_audio, frequency):
    clean = np.tile(pad_with_noise(synthesize_vowel([105, 125], noise=0.05), 0.4), 2)
    rumble = 0.03 * np.sin(2 * np.pi * frequency * np.arange(len(clean)) / SAMPLE_RATE)
    rumble *= np.minimum(1, 8 * np.hanning(len(clean)))
    paths = write_audio("rumble.wav", clean + rumble), write_audio("clean.wav", clean)
    assert_same_features(*paths, 0.002, ["f0_mean", "hnr", "duration", "f1_mean", "rms_mean"])


def test_hum_alone_is_not_voice(write_audio):
    noise = np.random.default_rng(0).normal(0, 1e-3, 32000)
    path = write_audio("hum.wav", noise + synthesize_hum(60, "sine", 32000, 0.05))
    assert extract([path], "f0_mean").problem.item() == "has no voiced speech"


@pytest.mark.parametrize("amplitude", [0.05, 0.95])
@pytest.mark.parametrize("times", [[0], [0.3], [2.9], [2.99], [0.2, 2.6, 2.7]])
def test_end_clicks_do_not_change_features(synthesize_vowel, write_audio, amplitude, times):
    clean = pad_with_noise(synthesize_vowel([140, 160], noise=0.05) / 5, seconds=1)
    click = amplitude * np.random.default_rng(0).uniform(-0.5, 1, 160) * np.linspace(1, 0, 160)
    noisy = clean.copy()
    for time in times:
        noisy[round(time * SAMPLE_RATE) :][:160] += click
    assert_same_features(write_audio("click.wav", noisy), write_audio("clean.wav", clean), 1e-3)


def synthesize_impact(kind, time_constant, amplitude):
    times = np.arange(round(7 * time_constant * SAMPLE_RATE)) / SAMPLE_RATE
    noise = np.random.default_rng(0).normal(size=len(times))
    carrier = {
        "white": noise,
        "low-pass": lfilter([1], [1, -0.9], noise),
        "resonance": np.sin(2 * np.pi * 120 * times),
    }[kind]
    impact = carrier * np.exp(-times / time_constant)
    return amplitude * impact / np.abs(impact).max()


@pytest.mark.parametrize("kind", ["white", "low-pass", "resonance"])
@pytest.mark.parametrize(
    ("time_constant", "amplitude", "start"), [(0.04, 0.9, 3), (0.15, 0.9, 0), (0.15, 0.06, 3)]
)
def test_end_impact_does_not_change_features(
    synthesize_vowel, write_audio, kind, time_constant, amplitude, start
):
    clean = pad_with_noise(synthesize_vowel([140, 160], noise=0.05) / 5, seconds=1.6)
    noisy, impact = clean.copy(), synthesize_impact(kind, time_constant, amplitude)
    noisy[start * SAMPLE_RATE :][: len(impact)] += impact
    assert_same_features(write_audio("impact.wav", noisy), write_audio("clean.wav", clean), 1e-3)


@pytest.mark.parametrize("kind", ["aspirated release", "fricative", "decaying word", "whisper"])
@pytest.mark.parametrize("is_final", [False, True])
def test_speech_at_either_end_is_not_impact(synthesize_vowel, kind, is_final):
    noise = np.random.default_rng(0).normal(0, 0.03, 4000)
    gap_seconds, sound = {
        "aspirated release": (0.12, synthesize_impact("white", 0.04, 0.2)[:2400]),
        "fricative": (0.4, noise * np.hanning(4000) ** 0.5),
        "decaying word": (
            0.4,
            synthesize_vowel([130, 100], seconds=0.25) * np.geomspace(1, 0.02, 4000),
        ),
        "whisper": (0.4, noise * np.linspace(1, 0, 4000) ** 0.3),
    }[kind]
    parts = [sound, np.zeros(round(gap_seconds * SAMPLE_RATE)), synthesize_vowel([140, 160])]
    samples = pad_with_noise(np.concatenate(parts[::-1] if is_final else parts))
    assert remove_end_clicks(samples, SAMPLE_RATE, 30) is samples


def test_plosive_burst_and_short_word_are_not_clicks(synthesize_vowel, write_audio):
    vowel, burst = synthesize_vowel([140, 160]), np.random.default_rng(0).normal(0, 0.03, 240)
    variants = [np.r_[vowel, np.zeros(1600), burst], np.r_[vowel[:1600], np.zeros(8000), vowel]]
    paths = [write_audio(f"{i}.wav", pad_with_noise(each)) for i, each in enumerate(variants)]
    assert extract(paths, "duration").duration.tolist() == pytest.approx([1.115, 1.6], abs=0.04)


@pytest.mark.parametrize(
    ("gain", "delay"), [(-1, 0), (-0.6, 0), (0.9, 11), (-0.9, 50), (0, 0), (1, 0)]
)
def test_second_channel_does_not_cancel_first(synthesize_vowel, write_audio, gain, delay):
    samples = pad_with_noise(synthesize_vowel([140, 160], noise=0.05))
    stereo = np.c_[samples, gain * np.roll(samples, delay)]
    assert_same_features(write_audio("stereo.wav", stereo), write_audio("mono.wav", samples), 1e-6)


@pytest.mark.parametrize("take_turns", [False, True])
def test_two_speakers_need_channel(synthesize_vowel, write_audio, extract_clips, take_turns):
    first, second = synthesize_vowel(110), synthesize_vowel(220)
    if take_turns:
        first, second = np.r_[first, second / 50], np.r_[first / 5, second]
    path = write_audio("a.wav", np.c_[first, second])
    table = extract_clips([path] * 4, channel=[None, 0, 1, 2])
    assert "`channel`" in table.problem.iloc[0]
    assert table.f0_mean.iloc[1] == pytest.approx(110, rel=0.01)
    assert table.f0_mean.iloc[2] > 160
    assert "no channel 2: it has 2" in table.problem.iloc[3]
    assert table.digest.nunique() == 2


def test_channel_of_row_overrides_setting(synthesize_vowel, write_audio, extract_clips):
    paths = [write_audio("a.wav", np.c_[synthesize_vowel(110), synthesize_vowel(220)])] * 2
    table = extract_clips(paths, settings=FeatureSettings(channel=1), channel=[0, None])
    assert table.f0_mean.tolist() == pytest.approx([110, 220], rel=0.01)
    with pytest.raises(InputError, match="channel is -1"):
        extract_clips(paths, channel=[0, -1])


@pytest.mark.parametrize(
    ("name", "reference_name"),
    [
        ("vbr_no_header.mp3", "vbr_reference.mp3"),
        ("phone.m4a", "reference.wav"),
        ("browser.webm", "reference.wav"),
        ("zero_length_header.wav", "reference.wav"),
        ("inverted_stereo.wav", "reference.wav"),
        ("hum.wav", "hum_reference.wav"),
        ("click.wav", "click_reference.wav"),
    ],
)
def test_reference_cases_equal_their_clean_versions(shared, name, reference_name):
    paths = [shared / "cases/inputs/audio" / each for each in (name, reference_name)]
    table = extract(paths, ["f0_mean", "hnr", "duration"]).drop(columns="problem")
    np.testing.assert_allclose(*table.to_numpy(), rtol=0.02, equal_nan=False)
