"""Time `extract` and segmentation against plain scripts, and at ten times the usual size."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import pandas as pd
import soundfile

from benchmarks.harness import SHARED, Comparison, Timing, measure_call, print_comparisons
from benchmarks.plain_features import extract_once_per_file, extract_set_by_set
from mi_lightning import audio, extract
from mi_lightning.features.hum import remove_hum
from mi_lightning.features.rumble import remove_rumble
from mi_lightning.features.segmentation import segment_recordings
from mi_lightning.features.settings import FeatureSettings
from mi_lightning.features.trimming import remove_end_clicks

FILE_COUNT = 200
SAMPLE_RATE = 48000
ONCE_PER_FILE = "a serial script that analyses each file once"
# Each baseline, and the target speedup over it on two cores.
BASELINES = {
    "a serial script, set by set": (extract_set_by_set, 4),
    ONCE_PER_FILE: (extract_once_per_file, 1.7),
}
# The maximum difference from a baseline's value, in standard deviations of its column.
TOLERANCE = 0.02
MIN_CLEAN_FRACTION = 0.75

type Clip = tuple[Path, float, float]


def is_clean_recording(path: Path) -> bool:
    """Return whether `path` has no hum, rumble or end click, which the baselines do not remove."""
    settings, native_rate = FeatureSettings(), audio.read_header(path).sample_rate
    original = audio.read_audio(path).mean(axis=0)
    samples = audio.resample_audio(original - original.mean(), native_rate, settings.rate)
    return (
        remove_hum(original, native_rate) is original
        and remove_rumble(samples, settings.rate) is samples
        and remove_end_clicks(samples, settings.rate, settings.trim_db) is samples
    )


def write_clips(clips: list[Clip], directory: Path, count: int) -> list[Path]:
    """Write `count` files at 48 kHz. Each repetition is attenuated, so that no two are equal."""
    directory.mkdir()
    paths = [directory / f"{index}.wav" for index in range(count)]
    for index, (path, clip) in enumerate(zip(paths, cycle(clips), strict=False)):
        samples, native_rate = audio.read_audio(*clip).mean(axis=0), audio.read_header(clip[0])[0]
        gain = 0.95 ** (index // len(clips))
        samples = gain * audio.resample_audio(samples, native_rate, SAMPLE_RATE)
        soundfile.write(path, samples.clip(-1, 1), SAMPLE_RATE)
    return paths


def concatenate_files(sources: list[Path], path: Path, minutes: int) -> Path:
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        for source in cycle(sources):
            file.write(soundfile.read(source, dtype="int16")[0])
            if file.frames > minutes * 60 * SAMPLE_RATE:
                break
    return path


def assert_same_values(actual: pd.DataFrame, expected: pd.DataFrame) -> None:
    actual = actual.drop(columns="problem")
    # openSMILE returns 0 for what it cannot measure.
    expected = expected[actual.columns]
    expected = expected.mask(actual.isna().to_numpy() & (expected == 0))
    scale = expected.std()
    np.testing.assert_allclose(actual / scale, expected / scale, rtol=0, atol=TOLERANCE)


def compare_with_baselines(
    workload: str, timing: Timing, paths: list[Path]
) -> Iterator[Comparison]:
    is_clean = np.array([is_clean_recording(path) for path in paths])
    assert is_clean.mean() >= MIN_CLEAN_FRACTION
    for name, (script, min_speedup) in BASELINES.items():
        baseline = measure_call(partial(script, paths))
        assert_same_values(timing.value[is_clean], baseline.value[is_clean])
        yield Comparison(workload, timing, name, baseline, min_speedup)


def measure_subprocess(code: str, paths: list[Path]) -> Timing:
    command = [sys.executable, "-c", f"import sys; paths = sys.argv[1:]; {code}", *paths]
    return measure_call(lambda: subprocess.run(command, check=True))


def scale_tenfold(timing: Timing) -> Timing:
    return replace(timing, seconds=10 * timing.seconds, cpu_seconds=10 * timing.cpu_seconds)


def measure_extraction(paths: list[Path], cache_dir: str, sets: str | None = None) -> Timing:
    """Time `extract`. Its workers outlive the call, so their CPU time is unknown."""
    timing = measure_call(lambda: extract(paths, sets, cache_dir))
    return replace(timing, cpu_seconds=np.nan)


def run_comparisons(directory: Path) -> Iterator[Comparison]:
    create_cache = partial(mkdtemp, dir=directory)

    def segment_files(paths: list[Path]) -> pd.DataFrame:
        clips = pd.DataFrame({"path": paths}, index=paths)
        return segment_recordings(
            clips, settings=FeatureSettings(), cache_dir=create_cache(), workers=1
        )

    ravdess = sorted((SHARED / "corpora/ravdess").rglob("*.flac"))
    np.random.default_rng(0).shuffle(ravdess)
    clips = [(path, np.nan, np.nan) for path in ravdess]
    all_acted = write_clips(clips, directory / "acted", 10 * FILE_COUNT)
    acted = all_acted[:FILE_COUNT]
    utterances = segment_files(sorted((SHARED / "corpora/accent").rglob("*.mp3")))
    clips = list(islice(utterances[["start", "end"]].itertuples(), FILE_COUNT))
    continuous = write_clips(clips, directory / "continuous", FILE_COUNT)

    # The baselines and the workers import their libraries before any timing.
    extract_once_per_file(all_acted[-1:])
    extract(all_acted[-32:], cache_dir=create_cache())

    cache_dir = create_cache()
    cold = measure_extraction(acted, cache_dir)
    warm = measure_call(lambda: extract(acted, cache_dir=cache_dir), repeats=3)
    yield from compare_with_baselines(
        f"`extract`, {FILE_COUNT} RAVDESS files at 48 kHz", cold, acted
    )
    yield Comparison("the same again, cached", warm, "the first time", cold, 50)
    code = f"import mi_lightning as m; m.extract(paths, cache_dir={create_cache()!r})"
    yield Comparison(
        "the same in a new process, with imports",
        measure_subprocess(code, acted),
        ONCE_PER_FILE,
        measure_subprocess(
            "import benchmarks.plain_features as p; p.extract_once_per_file(paths)", acted
        ),
    )
    yield Comparison(
        f"`extract`, {len(all_acted):,} such files",
        measure_extraction(all_acted, create_cache()),
        f"10 x {FILE_COUNT}",
        scale_tenfold(cold),
    )
    yield from compare_with_baselines(
        f"`extract`, {FILE_COUNT} clips of continuous speech",
        measure_extraction(continuous, create_cache()),
        continuous,
    )

    recordings = [concatenate_files(continuous, directory / f"{n}.wav", n) for n in (6, 60)]
    for workload, process_files in {
        "segmentation": segment_files,
        "`extract`": lambda paths: extract(paths, "source", cache_dir=create_cache()),
    }.items():
        short, long = (measure_call(partial(process_files, [path])) for path in recordings)
        yield Comparison(
            f"{workload}, one hour-long file",
            long,
            f"10 x six minutes ({short.megabytes:.0f} MB)",
            scale_tenfold(short),
        )


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        print_comparisons(run_comparisons(Path(temporary_directory)))
