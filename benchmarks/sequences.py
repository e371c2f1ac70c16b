"""Segments, frames and tokens: each command at its usual size and at ten times that.

Every command starts with an empty cache, and is timed as a whole process, report included.
The audio workloads have 40 and 400 recordings of 2 s.
Name workloads to run only those: `python -m benchmarks.sequences tokens`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

from benchmarks.commands import measure_command

SAMPLE_RATE, FRAME_RATE = 16000, 50
AUDIO_SECONDS, TOKEN_SECONDS, PHONE_SECONDS = 2, 10, 0.08
USUAL_RECORDINGS, SPEAKER_COUNT = 40, 20
PHONE_COUNT, TOKEN_COUNT, EMBEDDING_WIDTH = 60, 16384, 32
# The arguments, and `samples` at the usual size.
WORKLOADS = {
    "segments": ("level=segment pair.x=midpoint_formants", 1_000),
    "frames": ("level=frame pair.x=[pitch,energy,formants,mfcc]", 2_000),
    "layers": ("level=frame pair.x=layer:1 model=../model device=cpu", 2_000),
    "embeddings": ("level=frame pair.x=v embeddings.v=vectors.npz frame_rate=50", 2_000),
    "tokens": ("level=frame pair.x=v embeddings.v=tokens.npz frame_rate=50", 100_000),
}
# A narrow model, so that the time is this package's and not the transformer's.
SAVE_MODEL = """
from transformers import Wav2Vec2Config, Wav2Vec2Model
sizes = dict(hidden_size=32, intermediate_size=32, conv_dim=[16] * 7)
config = Wav2Vec2Config(num_hidden_layers=2, num_attention_heads=1, **sizes)
Wav2Vec2Model(config).save_pretrained("model")
"""


def write_audio_corpus(directory: Path, recording_count: int, rng: np.random.Generator) -> None:
    """Write harmonic sounds whose resonance follows the phone, with TextGrids and embeddings."""
    from praatio.textgrid import IntervalTier, Textgrid

    times, harmonics = np.arange(round(PHONE_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE, np.arange(1, 30)
    vectors = {}
    for index in range(recording_count):
        key = f"s{index % SPEAKER_COUNT}/{index}"
        phones = rng.integers(PHONE_COUNT, size=round(AUDIO_SECONDS / PHONE_SECONDS))
        frequencies = harmonics * rng.integers(8, 16) / PHONE_SECONDS
        gains = 1 / (1 + ((frequencies - 400 - 30 * phones[:, None]) / 200) ** 2) + 0.3 / harmonics
        samples = (gains @ np.sin(2 * np.pi * np.outer(frequencies, times))).ravel()
        path = directory / "audio" / f"{key}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, 0.05 * samples + rng.normal(0, 1e-3, len(samples)), SAMPLE_RATE)
        edges = (np.arange(len(phones) + 1) * PHONE_SECONDS).round(2)
        intervals = [(edges[i], edges[i + 1], f"p{phone}") for i, phone in enumerate(phones)]
        textgrid = Textgrid()
        textgrid.addTier(IntervalTier("phones", intervals))
        textgrid.save(str(path.with_suffix(".TextGrid")), "long_textgrid", True)
        frames = phones.repeat(round(PHONE_SECONDS * FRAME_RATE))[:, None] / PHONE_COUNT
        vectors[key] = frames + rng.normal(size=(len(frames), EMBEDDING_WIDTH))
    np.savez(directory / "vectors.npz", **vectors)


def write_token_corpus(directory: Path, frame_count: int, rng: np.random.Generator) -> None:
    """Write tokens that depend on the phone, a CTM file and a table of speakers, with no audio."""
    tokens, lines, rows = {}, [], ["id,speaker\n"]
    for index in range(frame_count // (TOKEN_SECONDS * FRAME_RATE)):
        phones = rng.integers(PHONE_COUNT, size=round(TOKEN_SECONDS / PHONE_SECONDS))
        centers = phones.repeat(round(PHONE_SECONDS * FRAME_RATE)) * TOKEN_COUNT // PHONE_COUNT
        tokens[f"u{index}"] = (centers + rng.integers(1000, size=len(centers))) % TOKEN_COUNT
        lines += [
            f"u{index} 1 {i * PHONE_SECONDS:.2f} {PHONE_SECONDS} p{phone}\n"
            for i, phone in enumerate(phones)
        ]
        rows.append(f"u{index},s{index % SPEAKER_COUNT}\n")
    np.savez(directory / "tokens.npz", **tokens)
    (directory / "phones.ctm").write_text("".join(lines))
    (directory / "speakers.csv").write_text("".join(rows))


def measure_workloads(root: Path, names: list[str]) -> Iterator[str]:
    if "layers" in names:
        measure_command(root, "python", "-c", SAVE_MODEL)
    for name in names:
        arguments, usual_rows = WORKLOADS[name]
        timings = []
        for scale in (1, 10):
            directory, rng = root / f"scale{scale}", np.random.default_rng(0)
            directory.mkdir(exist_ok=True)
            if name == "tokens":
                write_token_corpus(directory, scale * usual_rows, rng)
                data = "datasets=table path=speakers.csv"
            else:
                if not (directory / "audio").exists():
                    write_audio_corpus(directory, scale * USUAL_RECORDINGS, rng)
                data = "datasets=folder path=audio pattern=@speaker@/* recordings=100000"
            common = f"tier=phones pair.y=label:phone logger=none cache_dir=cache_{name}"
            command = f"{data} {arguments} {common} samples={scale * usual_rows}"
            timings.append(measure_command(directory, "mi-lightning", *command.split()))
        cells = [f"{t.seconds:.1f} | {t.cpu_seconds:.1f} | {t.megabytes:.0f}" for t in timings]
        yield f"| {name} | {usual_rows:,} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| Workload | Rows | Seconds | CPU seconds | Peak MB ", end="")
    print("| Seconds at 10x | CPU seconds at 10x | Peak MB at 10x |")
    print("|---" * 8 + "|")
    with TemporaryDirectory() as temporary_directory:
        for line in measure_workloads(Path(temporary_directory), sys.argv[1:] or list(WORKLOADS)):
            print(line, flush=True)
