import numpy as np
import pandas as pd
import pytest

from mi_lightning import audio
from mi_lightning.features.segmentation import (
    MARGIN_SECONDS,
    MAX_UTTERANCE_SECONDS,
    segment_recordings,
)
from mi_lightning.features.settings import FeatureSettings


def segment_files(paths, cache_dir=None, settings=None, **clip_columns):
    clips = pd.DataFrame({"path": paths, **clip_columns}, index=range(10, 10 + len(paths)))
    settings = settings or FeatureSettings()
    return segment_recordings(clips, settings=settings, cache_dir=cache_dir, workers=1)


def find_time_ranges(path, cache_dir=None):
    return segment_files([path], cache_dir)[["start", "end"]].to_numpy()


@pytest.mark.parametrize(
    ("gain", "noise", "offset", "rate"),
    [(1, 0, 0, 16000), (0.02, 0.001, 0, 22050), (1, 0.015, 0.2, 8000)],
)
def test_boundaries_fall_in_pauses_at_any_level(
    synthesize_vowel, write_audio, gain, noise, offset, rate
):
    samples = np.concatenate([np.zeros(8000), synthesize_vowel([110, 140], seconds=3)] * 5)
    samples += np.random.default_rng(0).normal(offset, noise, len(samples))
    expected = [(3.5 * i + 0.5, 3.5 * (i + 1)) for i in range(5)]
    np.testing.assert_allclose(
        find_time_ranges(write_audio("a.wav", gain * samples, rate)), expected, atol=0.09
    )


def test_short_utterance_is_found_in_long_noise(synthesize_vowel, write_audio):
    samples = np.r_[np.zeros(60 * 16000), synthesize_vowel(seconds=2), np.zeros(16000)]
    samples += np.random.default_rng(0).normal(0, 0.002, len(samples))
    np.testing.assert_allclose(
        find_time_ranges(write_audio("a.wav", samples)), [(60, 62)], atol=0.09
    )


def test_phrase_without_pause_is_split(synthesize_vowel, write_audio):
    time_ranges = find_time_ranges(write_audio("a.wav", np.tile(synthesize_vowel(100), 25)))
    assert np.diff(time_ranges).sum() == pytest.approx(25, abs=0.1)
    assert np.diff(time_ranges).max() <= MAX_UTTERANCE_SECONDS + 2 * MARGIN_SECONDS


@pytest.mark.parametrize("seed", range(5))
def test_utterances_are_ordered_disjoint_and_bounded(write_audio, seed):
    rng = np.random.default_rng(seed)
    gate = np.repeat(np.arange(60) % 2, rng.exponential(12000, 60).astype(int))
    time_ranges = find_time_ranges(write_audio("a.wav", gate * rng.normal(0, 0.1, len(gate))))
    assert (np.diff(time_ranges.ravel()) >= 0).all()
    assert 0 <= time_ranges.min() < time_ranges.max() <= len(gate) / 16000
    assert 1 <= np.diff(time_ranges).min() <= np.diff(time_ranges).max() <= 8.11


def test_short_or_unusable_file_has_one_row(tmp_path, synthesize_vowel, write_audio):
    paths = [
        write_audio("a.wav", synthesize_vowel()),
        tmp_path / "b.wav",
        write_audio("c.wav", np.zeros(13 * 16000)),
    ]
    table = segment_files(paths)
    assert table.index.tolist() == [10, 11, 12]
    assert table[["start", "end"]].isna().all(axis=None)
    assert table.problem.fillna("").tolist() == ["", "does not exist", "is silent"]


def test_segmentation_is_cached(tmp_path, synthesize_vowel, write_audio, monkeypatch):
    path = write_audio("a.wav", np.tile(synthesize_vowel(100), 13))
    expected = find_time_ranges(path, tmp_path)
    monkeypatch.delattr(audio, "stream_audio")
    np.testing.assert_array_equal(find_time_ranges(path, tmp_path), expected)


def test_segmentation_uses_channel_of_each_row(synthesize_vowel, write_audio):
    turn, pause = synthesize_vowel([110, 140], seconds=3), np.zeros(3 * 16000)
    first, second = (np.concatenate(order * 3) for order in ([turn, pause], [pause, turn]))
    path = write_audio("interview.wav", np.column_stack([first, second]))
    table = segment_files([path] * 2, settings=FeatureSettings(channel=1), channel=[0, None])
    np.testing.assert_allclose(table.loc[10].iloc[:, :2], [(0, 3), (6, 9), (12, 15)], atol=0.09)
    np.testing.assert_allclose(table.loc[11].iloc[:, :2], [(3, 6), (9, 12), (15, 18)], atol=0.09)
    assert "`channel`" in segment_files([path]).problem.item()


def test_hum_hides_neither_pauses_nor_pitch(synthesize_vowel, write_audio, extract_clips):
    samples = np.concatenate([np.zeros(8000), synthesize_vowel([190, 230], seconds=3)] * 4)
    hum = 0.05 * np.sin(2 * np.pi * 50.05 * np.arange(len(samples)) / 16000)
    path = write_audio("a.wav", samples + hum)
    starts, ends = find_time_ranges(path).T
    np.testing.assert_allclose(starts, 0.5 + 3.5 * np.arange(4), atol=0.09)
    table = extract_clips([path] * 4, start=starts, end=ends)
    assert table.f0_mean.tolist() == pytest.approx([210] * 4, rel=0.01)


@pytest.mark.parametrize(("name", "low", "high"), [("145", 90, 140), ("147", 150, 230)])
def test_real_hum_leaves_pitch_of_speaker_in_every_utterance(
    shared, extract_clips, name, low, high
):
    """The ranges bracket the spacing of the speakers' harmonics in a spectrogram."""
    (path,) = (shared / "corpora/accent").rglob(f"english{name}.mp3")
    starts, ends = np.vstack([find_time_ranges(path), [np.nan, np.nan]]).T
    table = extract_clips([path] * len(starts), start=starts, end=ends)
    assert len(table) > 4
    assert table.f0_mean.between(low, high).all()
