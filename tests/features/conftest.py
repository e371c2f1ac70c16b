import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.signal import lfilter

from mi_lightning import audio
from mi_lightning.features.extract import extract_features, find_lowest_rate
from mi_lightning.features.settings import FeatureSettings

SAMPLE_RATE = 16000


def _synthesize_vowel(f0=120, formants=(700, 1200, 2600), seconds=1.0, *, noise=0.003, seed=0):
    """Synthesize a vowel. `f0` and each formant may be a number or a contour of any length."""
    sample_count = round(seconds * SAMPLE_RATE)

    def interpolate_contour(values):
        values = np.atleast_1d(values)
        return np.interp(np.linspace(0, 1, sample_count), np.linspace(0, 1, len(values)), values)

    f0_track = interpolate_contour(f0)
    phase = 2 * np.pi * np.cumsum(f0_track) / SAMPLE_RATE
    harmonics = np.arange(1, int(7500 / f0_track.max()))
    samples = (np.sin(np.outer(phase, harmonics)) / harmonics).sum(axis=1)
    radius = np.exp(-np.pi * 90 / SAMPLE_RATE)
    for track in map(interpolate_contour, [*formants, 3600, 4600]):
        state, block_size = np.zeros(2), 32 if np.ptp(track) else sample_count
        for start in range(0, sample_count, block_size):
            poles = [1, -2 * radius * np.cos(2 * np.pi * track[start] / SAMPLE_RATE), radius**2]
            block = slice(start, start + block_size)
            samples[block], state = lfilter([sum(poles)], poles, samples[block], zi=state)
    samples += noise * samples.std() * np.random.default_rng(seed).standard_normal(sample_count)
    return 0.3 * samples / np.abs(samples).max()


@pytest.fixture(scope="session")
def synthesize_vowel():
    return _synthesize_vowel


@pytest.fixture
def write_audio(tmp_path):
    """Write 16 kHz samples to a file at any sample rate."""

    def write_audio(name, samples, sample_rate=SAMPLE_RATE, **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        resampled = audio.resample_audio(samples, SAMPLE_RATE, sample_rate)
        soundfile.write(path, resampled, sample_rate, **options)
        return path

    return write_audio


@pytest.fixture
def vowel_paths(write_audio):
    """Enough distinct files to start worker processes."""
    return [
        write_audio(f"vowel{index}.wav", _synthesize_vowel(100 + 10 * index, seconds=0.4))
        for index in range(10)
    ]


@pytest.fixture(scope="session")
def extract_clips():
    """Call `extract_features` as a job does. Other keywords are columns of the clip table."""

    def extract_clips(
        paths, columns=("f0_mean",), *, settings=None, extractors=(), cache_dir=None, **clip_columns
    ):
        clips = pd.DataFrame({"path": paths, **clip_columns}).rename(lambda index: -index)
        options = {"settings": settings or FeatureSettings(), "extractors": extractors}
        options |= {"cache_dir": cache_dir, "workers": 1}
        lowest_rate = find_lowest_rate(clips, columns, **options)
        return extract_features(clips, columns, lowest_rate=lowest_rate, **options)

    return extract_clips
