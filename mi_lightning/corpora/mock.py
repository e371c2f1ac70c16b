"""Mock corpora: synthetic speech in the real layouts of the published corpora."""

from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd

from mi_lightning.corpora.disk import WAV_HEADER_BYTES, write_directory_atomically
from mi_lightning.corpora.layout import Layout, LayoutReader
from mi_lightning.corpora.settings import SyntheticSettings
from mi_lightning.corpora.synthesizer import (
    NOISE_FLOOR_RMS,
    SAMPLE_RATE,
    Voice,
    synthesize_utterance,
)
from mi_lightning.corpora.voices import draw_voices, write_synthetic_audio

PHRASE_SECONDS = 2.5
PAUSE_SECONDS = 0.7


def write_mock_corpus(name: str, layout: Layout, directory: Path) -> None:
    """Fill `directory`, which must be absent or empty, with voices that fit the labels."""
    rng = np.random.default_rng(crc32(name.encode()))
    with write_directory_atomically(directory) as temporary_path:
        durations = {}
        for relative_path, content in layout.stand_in().items():
            path = temporary_path / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            if not isinstance(content, str):
                durations[str(path)] = content
                content = " " * (WAV_HEADER_BYTES + 1)
            path.write_text(content, encoding="utf-8")

        # Listing decodes no audio, so the corpus's own recipe can label the placeholder files.
        rows = LayoutReader(name, layout, temporary_path).read_corpus().rows
        phrase_counts = pd.Series(durations).floordiv(PHRASE_SECONDS + PAUSE_SECONDS).clip(lower=1)
        phrases = rows.loc[rows.index.repeat(phrase_counts[rows["path"]].astype(int))]
        voices = pd.Series(draw_voices(phrases, SyntheticSettings().coupling, rng), phrases["path"])
        for path, seconds in durations.items():
            file_voices = voices[[path]].tolist() if path in voices else [Voice()]
            samples = _synthesize_recording(file_voices, min(seconds, PHRASE_SECONDS), rng)
            write_synthetic_audio(Path(path), samples)


def _synthesize_recording(
    voices: list[Voice], phrase_seconds: float, rng: np.random.Generator
) -> np.ndarray:
    """Concatenate one phrase per voice, with pauses between them."""
    parts = []
    for voice in voices:
        parts.append(NOISE_FLOOR_RMS * rng.standard_normal(int(PAUSE_SECONDS * SAMPLE_RATE)))
        parts.append(synthesize_utterance(voice, phrase_seconds * rng.uniform(0.85, 1.15), rng))
    return np.concatenate(parts[1:])
