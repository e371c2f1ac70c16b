"""MFCCs, their derivatives and the spectral shape, from one librosa spectrogram."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mi_lightning.features.clip import AudioClip
from mi_lightning.features.extractors.base import BuiltInExtractor
from mi_lightning.features.trimming import HOP_SECONDS, WINDOW_SECONDS

MFCC_COUNT = 13
MEL_BAND_COUNT = 40
SHAPE_TRACKS = ("centroid", "flux", "rolloff")
# Savitzky-Golay filters over nine frames for the first and second derivative. They equal
# `librosa.feature.delta`, which would make each worker import scipy.signal.
_OFFSETS = np.arange(-4, 5)
DERIVATIVE_FILTERS = {"delta": _OFFSETS / 60, "accel": (3 * _OFFSETS**2 - 20) / 462}


class SpectralExtractor(BuiltInExtractor):
    """Mean MFCCs, the deviations of their derivatives, and spectral centroid, flux and roll-off."""

    name = "spectral"
    columns = (
        *(f"mfcc{index}" for index in range(MFCC_COUNT)),
        *(f"{name}{index}_std" for name in DERIVATIVE_FILTERS for index in range(MFCC_COUNT)),
        *(f"{track}_{statistic}" for track in SHAPE_TRACKS for statistic in ("mean", "std")),
    )
    libraries = ("librosa",)
    needs_pitch = False

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        import librosa

        magnitudes, ceiling = compute_magnitudes(clip), clip.analysis.spectrum_ceiling
        fft_size = 2 * (len(magnitudes) - 1)
        frequencies = librosa.fft_frequencies(sr=clip.sample_rate, n_fft=fft_size)
        is_in_band = frequencies <= ceiling
        shape = _summarize_spectral_shape(magnitudes[is_in_band], frequencies[is_in_band])
        return _summarize_mfccs(compute_mfccs(magnitudes, clip)) | shape


def compute_magnitudes(clip: AudioClip) -> np.ndarray:
    """Return the spectrogram, shape (bin_count, frame_count), centered from the first sample."""
    import librosa

    window_size = round(WINDOW_SECONDS * clip.sample_rate)
    spectrogram = librosa.stft(
        clip.samples,
        n_fft=1 << (window_size - 1).bit_length(),
        hop_length=round(HOP_SECONDS * clip.sample_rate),
        win_length=window_size,
        window=np.hanning(window_size + 1)[:-1],
    )
    return np.abs(spectrogram)


def compute_mfccs(magnitudes: np.ndarray, clip: AudioClip) -> np.ndarray:
    """Return the MFCCs of `compute_magnitudes(clip)`, shape (MFCC_COUNT, frame_count)."""
    import librosa

    fft_size, ceiling = 2 * (len(magnitudes) - 1), clip.analysis.spectrum_ceiling
    mel_power = _build_mel_filters(clip.sample_rate, fft_size, ceiling) @ magnitudes**2
    return librosa.feature.mfcc(S=librosa.power_to_db(mel_power), n_mfcc=MFCC_COUNT)


def _summarize_mfccs(mfccs: np.ndarray) -> dict[str, float]:
    means = mfccs.mean(axis=1, dtype=np.float64).tolist()
    values = {f"mfcc{index}": mean for index, mean in enumerate(means)}
    for name, weights in DERIVATIVE_FILTERS.items():
        derivatives = sliding_window_view(mfccs, len(weights), axis=1) @ weights
        deviations = np.pad(derivatives, ((0, 0), (4, 4)), mode="edge").std(axis=1)
        values |= {f"{name}{index}_std": deviation for index, deviation in enumerate(deviations)}
    return values


def _summarize_spectral_shape(magnitudes: np.ndarray, frequencies: np.ndarray) -> dict[str, float]:
    import librosa

    # Digital silence has no spectrum, and would count as a centroid of 0 Hz.
    magnitudes = magnitudes[:, magnitudes.any(axis=0)]
    distributions = magnitudes / magnitudes.sum(axis=0)
    tracks = {
        "centroid": frequencies @ distributions,
        "flux": np.linalg.norm(np.diff(distributions), axis=0),
        "rolloff": librosa.feature.spectral_rolloff(S=magnitudes, freq=frequencies),
    }
    values = {}
    for name, track in tracks.items():
        values |= {f"{name}_mean": float(track.mean()), f"{name}_std": float(track.std())}
    return values


@cache
def _build_mel_filters(sample_rate: int, fft_size: int, ceiling: float) -> np.ndarray:
    import librosa

    return librosa.filters.mel(sr=sample_rate, n_fft=fft_size, n_mels=MEL_BAND_COUNT, fmax=ceiling)
