"""The synthetic corpus, which needs no download and has a known source-filter coupling."""

from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pandas as pd

from mi_lightning.cache import compute_cache_key, compute_code_version
from mi_lightning.corpora.corpus import Corpus, build_corpus
from mi_lightning.corpora.disk import check_audio_file
from mi_lightning.corpora.settings import SyntheticSettings
from mi_lightning.errors import InputError
from mi_lightning.files import get_cache_directory

SEXES = ("female", "male")
EMOTIONS = ("neutral", "happy", "sad", "angry")
LANGUAGES = ("northern", "southern", "western")
SEVERITIES = ("none", "mild", "none", "moderate", "none", "severe")
DURATION_RANGE_SECONDS = (1.0, 1.4)
MAX_UTTERANCE_COUNT = 200_000
_SYNTHESIS_MODULES = (__name__, "mi_lightning.corpora.voices", "mi_lightning.corpora.synthesizer")


def read_synthetic(settings: SyntheticSettings, cache_dir: str | Path | None) -> Corpus:
    """Return the corpus for `settings`, first synthesizing any audio that the cache lacks."""
    _validate_settings(settings)
    rng = np.random.default_rng(settings.seed)
    rows = _assign_labels(settings, rng)
    code_version = compute_code_version(*_SYNTHESIS_MODULES, libraries=("numpy",))
    key = compute_cache_key([*map(float, astuple(settings))], code_version)
    directory = get_cache_directory(cache_dir) / "synthetic" / key
    rows["path"] = paths = [str(directory / f"{name}.wav") for name in rows["id"]]
    if missing_indices := [index for index, path in enumerate(paths) if check_audio_file(path)]:
        # Imported here, so that a job with a warm cache does not wait for numba.
        from mi_lightning.corpora.synthesizer import synthesize_utterance
        from mi_lightning.corpora.voices import draw_voices, write_synthetic_audio

        voices = draw_voices(rows, settings.coupling, rng)
        for index in missing_indices:
            # One random stream per file, so that parallel or resumed jobs write the same bytes.
            file_rng = np.random.default_rng([settings.seed, index, 1])
            seconds = file_rng.uniform(*DURATION_RANGE_SECONDS)
            samples = synthesize_utterance(voices[index], seconds, file_rng)
            write_synthetic_audio(Path(paths[index]), samples)
    corpus = build_corpus(
        rows,
        name="synthetic",
        root=directory,
        conditions=["emotion"],
        credit=f"Synthetic voices from mi-lightning, with a coupling of {settings.coupling:g}",
    )
    return replace(corpus, synthetic=True)


def _validate_settings(settings: SyntheticSettings) -> None:
    if not 0 <= settings.coupling <= 1:
        raise InputError(f"synthetic.coupling is {settings.coupling}. Set it between 0 and 1.")
    if settings.seed < 0:
        raise InputError(f"synthetic.seed is {settings.seed}. Set it to 0 or more.")
    counts = settings.speakers, settings.utterances
    if min(counts) < 1 or counts[0] * counts[1] > MAX_UTTERANCE_COUNT:
        raise InputError(
            f"synthetic.speakers is {counts[0]} and synthetic.utterances is {counts[1]}. "
            f"Each must be at least 1, and their product at most {MAX_UTTERANCE_COUNT:,}."
        )


def _assign_labels(settings: SyntheticSettings, rng: np.random.Generator) -> pd.DataFrame:
    """Return one row per utterance, with balanced and mutually independent labels."""
    row_indices = np.arange(settings.speakers * settings.utterances)
    speakers, takes = np.divmod(row_indices, settings.utterances)

    def assign_by_speaker(values: tuple[str, ...]) -> np.ndarray:
        return rng.permutation(np.resize(values, settings.speakers))[speakers]

    severities = assign_by_speaker(SEVERITIES)
    return pd.DataFrame(
        {
            "id": [f"s{s + 1:02}_{t + 1:02}" for s, t in zip(speakers, takes, strict=True)],
            "speaker": [f"s{speaker + 1:02}" for speaker in speakers],
            "emotion": np.take(EMOTIONS, speakers + takes, mode="wrap"),
            "language": assign_by_speaker(LANGUAGES),
            "sex": assign_by_speaker(SEXES),
            "diagnosis": np.where(severities == "none", "control", "impaired"),
            "severity": severities,
        }
    )
