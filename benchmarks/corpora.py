"""Listing, sampling, tables, embeddings and the data command, against plain scripts."""

import io
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import soundfile

from benchmarks.harness import Comparison, measure_call, print_comparisons
from mi_lightning.cli.data import main
from mi_lightning.corpora.catalogue import create_reader, read_corpora
from mi_lightning.corpora.readers.embeddings import read_embedding
from mi_lightning.corpora.sampling import draw_balanced_sample
from mi_lightning.corpora.settings import ReaderSettings

FILE_STEM = re.compile(r"(?P<speaker>C?[FM]\d\d)_(?P<prompt>B\d_\w+)_M(?P<microphone>\d)")
TARGET_TABLE_SHAPE = (50_000, 41)
# A table of that shape may take at most three times as long as pandas.read_csv.
MIN_TABLE_SPEEDUP = 1 / 3


def write_recordings(directory: Path, file_count: int) -> None:
    """Write tiny recordings under UA-Speech's names, for 100 speakers and three microphones."""
    for number in range(100):
        speaker = f"{'C' * (number % 2)}M{number:02}"
        (speaker_directory := directory / speaker).mkdir(parents=True)
        soundfile.write(template := directory.parent / f"{speaker}.wav", np.zeros(160), 16_000)
        for word, microphone in itertools.product(range(file_count // 300), (5, 6, 7)):
            os.link(template, speaker_directory / f"{speaker}_B1_UW{word}_M{microphone}.wav")


def list_with_rglob(directory: Path) -> pd.DataFrame:
    return pd.DataFrame(
        {"path": str(path), **match.groupdict()}
        for path in sorted(directory.rglob("*.wav"))
        if (match := FILE_STEM.fullmatch(path.stem)) and path.stat().st_size
    )


def list_distinct_with_rglob(directory: Path) -> pd.DataFrame:
    return list_with_rglob(directory).drop_duplicates(["speaker", "prompt"])


def sum_durations_with_soundfile(directory: Path) -> float:
    paths = list_distinct_with_rglob(directory)["path"]
    return sum(soundfile.info(path).duration for path in paths)


def read_manifest_with_pandas(path: Path) -> pd.DataFrame:
    rows = pd.read_csv(path, dtype=str)
    return rows[[Path(name).is_file() for name in rows["path"]]]


def sample_with_pandas(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.groupby(["speaker", "diagnosis"]).sample(5, random_state=0)


def join_with_pandas(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    with np.load(path) as arrays:
        return pd.DataFrame(arrays["vectors"], arrays["ids"], dtype=float).reindex(rows["id"])


def run_data_command(*arguments: str) -> None:
    with redirect_stdout(io.StringIO()):
        main(arguments)


def compare_listings(root: Path, file_count: int) -> Iterator[Comparison]:
    write_recordings(directory := root / "uaspeech", file_count)
    size = f"{file_count:,} files"
    timing = measure_call(partial(read_corpora, ["uaspeech"], root))
    baseline = measure_call(partial(list_distinct_with_rglob, directory))
    yield Comparison(f"list UA-Speech, {size}", timing, "rglob", baseline)

    settings = ReaderSettings(str(directory), "@speaker@/*_@diagnosis@")
    timing = measure_call(create_reader("folder", settings).read_corpus)
    baseline = measure_call(partial(list_with_rglob, directory))
    yield Comparison(f"list a directory, {size}", timing, "rglob", baseline)
    baseline.value.to_csv(manifest_path := root / "clips.csv", index=False)

    rows = timing.value.rows
    timing = measure_call(partial(draw_balanced_sample, rows, ["diagnosis"], 1500, 0), repeats=3)
    baseline = measure_call(partial(sample_with_pandas, rows), repeats=3)
    yield Comparison(f"sample 1,500 of {size}", timing, "pandas groupby.sample", baseline)

    timing = measure_call(create_reader("manifest", ReaderSettings(str(manifest_path))).read_corpus)
    baseline = measure_call(partial(read_manifest_with_pandas, manifest_path))
    yield Comparison(f"read a manifest, {size}", timing, "pandas, checking each file", baseline)

    timing = measure_call(partial(run_data_command, "status", "uaspeech", f"data_root={root}"))
    baseline = measure_call(partial(sum_durations_with_soundfile, directory))
    yield Comparison(f"status, {size}", timing, "rglob, every header", baseline)


def generate_table(row_count: int, column_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, column_count)).round(6)).add_prefix("x")
    table.insert(0, "speaker", rng.integers(100, size=row_count))
    return table


def compare_tables(root: Path, row_count: int, column_count: int) -> Iterator[Comparison]:
    table = generate_table(row_count, column_count)
    file_names = [f"clip_{index}.wav" for index in range(row_count)]
    variants = {
        "": (table, {}, {}),
        ", with text": (table.assign(file=file_names, group="control"), {}, {}),
        ", with NA": (table.mask(table < -2), {}, {"na_rep": "NA"}),
        ", with decimal commas": (table, {"sep": ";", "decimal": ","}, {}),
    }
    has_target = (row_count, column_count) == TARGET_TABLE_SHAPE
    for suffix, (frame, dialect, write_options) in variants.items():
        frame.to_csv(path := root / "table.csv", index=False, **dialect, **write_options)
        reader = create_reader("table", ReaderSettings(str(path)))
        yield Comparison(
            f"read a table, {row_count:,} x {column_count}{suffix}",
            measure_call(reader.read_corpus, repeats=3),
            "pandas.read_csv",
            measure_call(partial(pd.read_csv, path, **dialect), repeats=3),
            MIN_TABLE_SPEEDUP if has_target else None,
        )


def compare_embedding_join(root: Path, row_count: int) -> Comparison:
    rows = pd.DataFrame({"id": [f"clip{index}" for index in range(row_count)]})
    vectors = generate_table(row_count, 768).to_numpy("float32")[:, 1:]
    np.savez(path := root / "vectors.npz", ids=rows["id"].to_numpy(str)[::-1], vectors=vectors)
    timing = measure_call(partial(read_embedding, path, rows), repeats=2)
    baseline = measure_call(partial(join_with_pandas, path, rows), repeats=2)
    return Comparison(f"join embeddings, {row_count:,} x 768", timing, "numpy, reindex", baseline)


def compare_mock_corpora(root: Path) -> Comparison:
    timing = measure_call(partial(run_data_command, "demo", str(root)))
    paths = [path for path in root.rglob("*") if path.suffix in (".wav", ".mp3")]
    clips = {path: soundfile.read(path) for path in paths if path.stat().st_size}
    baseline = measure_call(lambda: [soundfile.write(path, *clip) for path, clip in clips.items()])
    return Comparison("demo, all six corpora", timing, "only saving the same audio", baseline)


def generate_comparisons() -> Iterator[Comparison]:
    for scale in (1, 10):
        with TemporaryDirectory() as directory:
            root = Path(directory)
            yield from compare_listings(root, 15_000 * scale)
            yield from compare_tables(root, 5_000 * scale, 41)
            yield from compare_tables(root, 1_000 * scale, 768)
            yield compare_embedding_join(root, 1_000 * scale)
    with TemporaryDirectory() as directory:
        yield compare_mock_corpora(Path(directory))


if __name__ == "__main__":
    print_comparisons(generate_comparisons())
