"""The five sets by direct calls to Praat, librosa and openSMILE, one file after another.

These are the baselines of the speed benchmark, and the reference of the tests. They share no
code with the package.
"""

from functools import cache
from pathlib import Path

import librosa
import numpy as np
import opensmile
import pandas as pd
import parselmouth
from parselmouth.praat import call
from scipy.signal import find_peaks

SAMPLE_RATE = 16000
GEMAPS = {
    "loudness_mean": "loudness_sma3_amean",
    "loudness_cv": "loudness_sma3_stddevNorm",
    "loudness_rise": "loudness_sma3_meanRisingSlope",
    "loudness_fall": "loudness_sma3_meanFallingSlope",
    "loudness_peaks": "loudnessPeaksPerSec",
    "alpha_ratio": "alphaRatioV_sma3nz_amean",
    "hammarberg": "hammarbergIndexV_sma3nz_amean",
    "slope_0_500": "slopeV0-500_sma3nz_amean",
    "slope_500_1500": "slopeV500-1500_sma3nz_amean",
    "h1_h2": "logRelF0-H1-H2_sma3nz_amean",
}


def extract_once_per_file(paths: list[Path]) -> pd.DataFrame:
    """Measure wide-band files, making each analysis only once per file."""
    return pd.DataFrame([_extract_row(path) for path in paths], index=[str(path) for path in paths])


def extract_set_by_set(paths: list[Path]) -> pd.DataFrame:
    """The same values from a script that takes one set at a time, and shares nothing among them."""
    rows = {str(path): {} for path in paths}
    for name in ("source", "filter", "emotional", "linguistic", "pathological"):
        for path in paths:
            samples, sound, pitch = _load_speech(path)
            row = rows[str(path)]
            if name in ("source", "emotional", "pathological"):
                row |= _measure_source(sound, pitch)
            if name in ("filter", "linguistic", "pathological"):
                row |= _measure_formants(sound, pitch)
            if name in ("filter", "linguistic"):
                row |= _measure_mfccs(_compute_spectrogram(samples))
            if name == "linguistic":
                row |= _measure_timing(sound, pitch)
            if name == "emotional":
                row |= _measure_energy_and_spectrum(samples, _compute_spectrogram(samples))
    return pd.DataFrame.from_dict(rows, orient="index")


def _extract_row(path: Path) -> dict[str, float]:
    samples, sound, pitch = _load_speech(path)
    spectrum = _compute_spectrogram(samples)
    row = _measure_source(sound, pitch) | _measure_formants(sound, pitch)
    row |= _measure_timing(sound, pitch)
    return row | _measure_mfccs(spectrum) | _measure_energy_and_spectrum(samples, spectrum)


def _load_speech(path: Path) -> tuple[np.ndarray, parselmouth.Sound, parselmouth.Pitch]:
    samples, rate = librosa.load(path, sr=None)
    samples = librosa.resample(
        samples - np.float32(samples.mean(dtype=float)), orig_sr=rate, target_sr=SAMPLE_RATE
    )
    samples, _ = librosa.effects.trim(samples, top_db=30, frame_length=400, hop_length=160)
    sound = parselmouth.Sound(samples.astype(float), SAMPLE_RATE)
    f0 = sound.to_pitch_ac(0.01, 50, pitch_ceiling=700).selected_array["frequency"]
    q1, q3 = np.percentile(f0[f0 > 0], [25, 75])
    return samples, sound, sound.to_pitch_ac(0.01, 0.75 * q1, pitch_ceiling=1.5 * q3)


def _is_voiced_at(pitch: parselmouth.Pitch, times: np.ndarray) -> np.ndarray:
    return np.interp(times, pitch.xs(), pitch.selected_array["frequency"] > 0) > 0.75


def _measure_source(sound: parselmouth.Sound, pitch: parselmouth.Pitch) -> dict[str, float]:
    f0 = pitch.selected_array["frequency"]
    f0 = f0[f0 > 0]
    low, q1, median, q3, high = np.percentile(f0, [5, 25, 50, 75, 95])
    row = {"f0_mean": f0.mean(), "f0_std": f0.std(ddof=1), "f0_range": high - low}
    row |= {"f0_median": median, "f0_q1": q1, "f0_q3": q3}
    pulses = call([sound, pitch], "To PointProcess (cc)")
    limits = 0, 0, 0.0001, max(0.02, 1.1 / q1), 1.3
    for kind in ("local", "rap", "ppq5"):
        row[f"jitter_{kind}"] = call(pulses, f"Get jitter ({kind})", *limits)
    for kind in ("local", "apq3", "apq5"):
        row[f"shimmer_{kind}"] = call([sound, pulses], f"Get shimmer ({kind})", *limits, 1.6)
    harmonicity = sound.to_harmonicity_cc(minimum_pitch=min(75, 0.9 * q1))
    return row | {"hnr": call(harmonicity, "Get mean", 0, 0)}


def _measure_formants(sound: parselmouth.Sound, pitch: parselmouth.Pitch) -> dict[str, float]:
    formant = sound.to_formant_burg(0.01, 5, 5500)
    times = pd.Series(formant.xs())
    voiced = times[_is_voiced_at(pitch, formant.xs())]
    row, tracks = {}, {}
    for letter, get_value in ("f", formant.get_value_at_time), ("b", formant.get_bandwidth_at_time):
        for number in (1, 2, 3):
            name = f"{letter}{number}"
            track = tracks[name] = pd.Series([get_value(number, t) for t in voiced], voiced.index)
            row |= {f"{name}_mean": track.mean(), f"{name}_cv": track.std() / track.mean()}
    f2 = tracks["f2"].reindex(times.index).rolling(5).median()
    f2 = f2.mask(f2.diff().abs() > 200)
    velocity = (2 * f2 + f2.shift(1) - f2.shift(3) - 2 * f2.shift(4) + 0 * f2.shift(2)).abs() / 0.1
    row |= {"f2_velocity_mean": velocity.mean(), "f2_velocity_std": velocity.std()}
    return row | {"f2_velocity_p95": velocity.quantile(0.95)}


def _measure_timing(sound: parselmouth.Sound, pitch: parselmouth.Pitch) -> dict[str, float]:
    intensity = sound.to_intensity(50, 0.01)
    levels = intensity.values[0]
    padded = np.pad(levels, 1, constant_values=-1000)
    peaks = find_peaks(padded, height=np.percentile(levels, 99) - 25, prominence=2)[0] - 1
    nuclei = _is_voiced_at(pitch, intensity.xs()[peaks]).sum()
    return {"duration": sound.duration, "speaking_rate": nuclei / sound.duration}


@cache
def _create_smile() -> opensmile.Smile:
    return opensmile.Smile(opensmile.FeatureSet.GeMAPSv01b, opensmile.FeatureLevel.Functionals)


def _compute_spectrogram(samples: np.ndarray) -> np.ndarray:
    return np.abs(librosa.stft(samples, n_fft=512, hop_length=160, win_length=400))


def _measure_mfccs(spectrum: np.ndarray) -> dict[str, float]:
    mel = librosa.feature.melspectrogram(S=spectrum**2, sr=SAMPLE_RATE, n_mels=40)
    mfcc = librosa.feature.mfcc(S=librosa.power_to_db(mel), n_mfcc=13)
    delta, accel = librosa.feature.delta(mfcc), librosa.feature.delta(mfcc, order=2)
    row = {}
    for i in range(13):
        row |= {f"mfcc{i}": mfcc[i].mean()}
        row |= {f"delta{i}_std": delta[i].std(), f"accel{i}_std": accel[i].std()}
    return row


def _measure_energy_and_spectrum(samples: np.ndarray, spectrum: np.ndarray) -> dict[str, float]:
    row = {}
    spectrum = spectrum[:, spectrum.any(axis=0)]
    tracks = {
        "rms": librosa.feature.rms(y=samples, frame_length=400, hop_length=160),
        "centroid": librosa.feature.spectral_centroid(S=spectrum, sr=SAMPLE_RATE),
        "flux": np.linalg.norm(np.diff(librosa.util.normalize(spectrum, norm=1)), axis=0),
        "rolloff": librosa.feature.spectral_rolloff(S=spectrum, sr=SAMPLE_RATE),
    }
    for name, track in tracks.items():
        row |= {f"{name}_mean": track.mean(), f"{name}_std": track.std()}
    row["rms_max"] = tracks["rms"].max()

    gain = min(1.0, 0.999 / float(np.abs(samples).max()))
    gemaps = _create_smile().process_signal(samples * gain, SAMPLE_RATE).iloc[0]
    row |= {column: gemaps[name] for column, name in GEMAPS.items()}
    for column in ("loudness_mean", "loudness_rise", "loudness_fall"):
        row[column] /= gain**0.66
    return row
