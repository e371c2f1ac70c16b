"""Drawing synthesizer parameters from labels, with a chosen coupling of source and filter."""

from io import BytesIO
from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd
import soundfile

from mi_lightning.corpora.corpus import SYNTHETIC_MARKER_FILE
from mi_lightning.corpora.synthesizer import SAMPLE_RATE, Voice
from mi_lightning.files import write_file_atomically

# Each effect shifts five latent traits: F0, F0 variability, jitter, shimmer and aspiration.
TRAIT_COUNT = 5
SEX_EFFECTS = {"female": (1.0, 0, 0, 0, 0.2), "male": (-1.0, 0, 0, 0, -0.2)}
EMOTION_EFFECTS = {
    "neutral": (-0.1, -0.5, 0, 0, 0),
    "calm": (-0.3, -0.9, -0.3, 0, 0.4),
    "happy": (0.4, 0.9, -0.4, -0.3, 0),
    "excited": (0.5, 1.2, -0.4, 0, 0),
    "sad": (-0.3, -1.0, 0.5, 0.3, 0.8),
    "angry": (0.3, 1.1, 0.4, 0.6, -0.9),
    "frustrated": (0.1, 0.4, 0.3, 0.3, -0.4),
    "fearful": (0.6, 0.2, 0.7, 0, 0.5),
    "disgust": (-0.2, 0.2, 0.5, 0.6, -0.2),
    "surprised": (0.6, 1.3, 0, -0.3, 0.3),
}
IMPAIRMENT_EFFECT = np.array([0, -0.4, 0.9, 0.9, 0.8])
SEVERITY_WEIGHTS = {"mild": 0.8, "moderate": 1.4, "severe": 2.0, "very_severe": 2.5} | {
    f"stage_{stage}": 0.6 * stage for stage in range(1, 6)
}
BETWEEN_SPEAKER_STD = np.array([0.3, 0.4, 0.4, 0.4, 0.4])
WITHIN_SPEAKER_STD = np.array([0.25, 0.5, 0.5, 0.5, 0.5])


def draw_traits(
    rows: pd.DataFrame, coupling: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the source traits and the filter traits, each of shape (row_count, TRAIT_COUNT).

        filter = coupling * source + sqrt(1 - coupling^2) * independent

    Sex, emotion and severity determine the source. The independent traits are drawn in the same
    way from permuted labels, so at a coupling of 0 no label affects both.
    """
    speakers = pd.factorize(rows["speaker"])[0]
    first_indices = np.unique(speakers, return_index=True)[1]

    def draw_from_labels(sex: np.ndarray, emotion: np.ndarray, severity: np.ndarray) -> np.ndarray:
        no_effect = (0,) * TRAIT_COUNT
        return (
            np.array([SEX_EFFECTS.get(value, no_effect) for value in sex])
            + np.array([EMOTION_EFFECTS.get(value, no_effect) for value in emotion])
            + np.outer([SEVERITY_WEIGHTS.get(value, 0) for value in severity], IMPAIRMENT_EFFECT)
            + rng.normal(0, BETWEEN_SPEAKER_STD, (len(first_indices), TRAIT_COUNT))[speakers]
            + rng.normal(0, WITHIN_SPEAKER_STD, (len(rows), TRAIT_COUNT))
        )

    sex, emotion, severity = rows.reindex(columns=["sex", "emotion", "severity"]).to_numpy().T
    source = draw_from_labels(sex, emotion, severity)
    independent = draw_from_labels(
        sex[rng.permutation(first_indices)[speakers]],
        rng.permutation(emotion),
        severity[rng.permutation(first_indices)[speakers]],
    )
    return source, coupling * source + np.sqrt(1 - coupling**2) * independent


def draw_voices(rows: pd.DataFrame, coupling: float, rng: np.random.Generator) -> list[Voice]:
    """Return a voice for each row. `language` shifts F1, F2 and the rate, and never the source."""
    languages = rows.get("language", [""] * len(rows))
    return [
        _build_voice(source_traits, filter_traits, language)
        for source_traits, filter_traits, language in zip(
            *draw_traits(rows, coupling, rng), languages, strict=True
        )
    ]


def _build_voice(source_traits: np.ndarray, filter_traits: np.ndarray, language: str) -> Voice:
    f0, f0_variability, jitter, shimmer, aspiration = source_traits
    formant_shift, vocal_effort, rate_reduction, centralization, damping = filter_traits
    accent = np.random.default_rng(crc32(language.encode())).uniform(-1, 1, 3)
    return Voice(
        f0_hz=155 * np.exp(0.24 * f0),
        f0_std_semitones=1.3 * np.exp(0.3 * f0_variability),
        jitter=0.005 * np.exp(0.45 * jitter),
        shimmer=0.04 * np.exp(0.4 * shimmer),
        aspiration=0.08 * np.exp(0.45 * aspiration),
        formant_scale=1.04 * np.exp(0.06 * formant_shift),
        f1_scale=np.exp(0.05 * vocal_effort + 0.1 * accent[0]),
        f2_scale=np.exp(0.1 * accent[1]),
        vowel_space_scale=1.1 / (1 + np.exp(0.8 * centralization - 1.5)),
        bandwidth_scale=np.exp(0.2 * damping),
        syllable_rate_hz=4 * np.exp(0.12 * (accent[2] - rate_reduction)),
        level_dbfs=-27 + 2.5 * vocal_effort,
    )


def write_synthetic_audio(path: Path, samples: np.ndarray) -> None:
    """Write `samples` in the format of `path`'s extension, and mark the directory as synthetic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    marker_path = path.with_name(SYNTHETIC_MARKER_FILE)
    if not marker_path.exists():
        marker_path.write_text("mi-lightning synthesized the audio here. Results from it say so.\n")
    # libsndfile would report a full disk as a bare "System error", or not at all.
    encoded = BytesIO()
    soundfile.write(encoded, samples, SAMPLE_RATE, format=path.suffix[1:])
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(encoded.getvalue())
