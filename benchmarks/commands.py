"""The commands, as whole processes with a warm cache, beside release 1.0.0.

The release is taken from the git history, and needs duckdb: `uv run --with duckdb python -m ...`.
Name parts to run only those: `python -m benchmarks.commands jobs`. `large` runs only if named.
"""

import compileall
import io
import json
import shlex
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Comparison, Timing, measure_call, print_comparisons

RELEASE_COMMIT = "7e3de91"
JOB_REPEATS = 2
LABEL_JOB = ("pair.x=source", "pair.y=label:emotion")
# Between them, these two combinations have all six corpora.
SAMPLED_COMBINATIONS = ("ravdess_l2arctic_uaspeech", "iemocap_accent_mdvr")
STUDY_SEED_COUNT = 3


def build_command(program: str, *arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name(program)), *map(str, arguments)]


def measure_command(
    directory: Path, program: str, *arguments: object, repeats: int = 1, check: bool = True
) -> Timing:
    command = build_command(program, *arguments)
    return measure_call(
        lambda: subprocess.run(command, cwd=directory, capture_output=True, check=check),
        repeats=repeats,
    )


def measure_job(directory: Path, *arguments: object, repeats: int = 1) -> Timing:
    cache = f"cache_dir={directory / 'cache'}"
    return measure_command(directory, "mi-lightning", *arguments, cache, repeats=repeats)


def check_out_release(directory: Path) -> Path:
    """Unpack the release into `directory`, and return its train.py."""
    command = ["git", "archive", RELEASE_COMMIT]
    archive = subprocess.check_output(command, cwd=Path(__file__).resolve().parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory)
    compileall.compile_dir(directory, quiet=1)
    return directory / "train.py"


def measure_job_and_answer(directory: Path, *arguments: str) -> Timing[float]:
    """Time a job. The value is the seconds until it printed its p-value."""
    command = build_command("mi-lightning", *arguments, f"cache_dir={directory / 'cache'}")

    def run_job() -> float:
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout is not None
            seconds = [time.perf_counter() - start for line in process.stdout if "(p " in line]
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return seconds[0]

    return measure_call(run_job)


def compare_startup(directory: Path) -> Iterator[Comparison]:
    lightning = measure_command(directory, "python", "-c", "import pytorch_lightning")
    for workload, argument in {
        "`--help`": "--help",
        "a wrong key": "sed=1",
        "a wrong Trainer argument": "trainer.precison=64",
    }.items():
        timing = measure_command(directory, "mi-lightning", argument, repeats=3, check=False)
        yield Comparison(workload, timing, "importing Lightning", lightning)


def compare_jobs(directory: Path) -> Iterator[Comparison]:
    release = (check_out_release(directory / "release"), f"cache_dir={directory / 'release_cache'}")

    def measure_both(*arguments: str, repeats: int) -> tuple[Timing[float], Timing]:
        """Alternate the two programs, so that a drift in the machine's speed affects both."""
        timings = [
            (
                measure_job_and_answer(directory, *arguments),
                measure_command(directory, "python", *release, *arguments),
            )
            for _ in range(repeats)
        ]
        current, released = (
            min(each, key=lambda t: t.seconds) for each in zip(*timings, strict=True)
        )
        return current, released

    cold, released = measure_both(repeats=1)
    yield Comparison("the default job, empty cache", cold, "release 1.0.0", released)
    warm, released = measure_both(repeats=JOB_REPEATS)
    answer = replace(warm, seconds=warm.value, cpu_seconds=float("nan"))
    yield Comparison("until its answer, warm cache", answer, "release 1.0.0's job", released, 3)
    yield Comparison("the default job", warm, "release 1.0.0", released, 1 / 1.25)
    # The first run compiles the numba kernels that only a label needs.
    label, released = measure_both(*LABEL_JOB, repeats=JOB_REPEATS + 2)
    yield Comparison("a job with a label", label, "release 1.0.0", released, 1 / 0.7)


def compare_large_job(directory: Path) -> Iterator[Comparison]:
    timings = []
    for scale in (1, 10):
        job = (f"samples={500 * scale}", f"synthetic.speakers={24 * scale}", "hydra.run.dir=job")
        timings.append(measure_job(directory, *job, repeats=2))
    yield Comparison("the default job, 5,000 rows", timings[1], "500 rows", timings[0])
    redraw = measure_command(directory, "mi-lightning-report", "job")
    yield Comparison("redrawing it", redraw, "the job", timings[1])


def compare_study(directory: Path) -> Iterator[Comparison]:
    """Time one seed of the study, since seeds share no estimate, and each of its pairs alone."""
    measure_command(directory, "mi-lightning-data", "demo", "data")
    study = ("-m", "+experiment=study", "seed=0")
    # The study extracts all five sets for any pair, so this fills the cache.
    datasets = f"datasets={','.join(SAMPLED_COMBINATIONS)}"
    measure_job(directory, *study, datasets, "pair=emotion_pathology", "published=false")
    sweep = measure_job(directory, *study, "resume=false", "hydra.sweep.dir=study")

    stored = json.loads((directory / "study/sweep.json").read_bytes())
    jobs = [shlex.split(job["command"])[1:] for job in stored["jobs"]]
    first, second = ([job for job in jobs if f"datasets={n}" in job] for n in SAMPLED_COMBINATIONS)
    sampled = first[::2] + second[1::2]
    separate = measure_call(
        lambda: [measure_command(directory, "mi-lightning", *job) for job in sampled]
    )
    job_count = STUDY_SEED_COUNT * len(jobs)
    yield Comparison(
        f"the study, {job_count} jobs on mock corpora, scaled from one seed's {len(jobs)}",
        scale_timing(sweep, STUDY_SEED_COUNT),
        f"separate commands, scaled from {len(sampled)} of them",
        scale_timing(separate, job_count / len(sampled)),
        6,
    )
    redraw = measure_command(directory, "mi-lightning-report", "study")
    yield Comparison("redrawing that seed", redraw, "running it", sweep)


def scale_timing(timing: Timing, factor: float) -> Timing:
    return replace(timing, seconds=timing.seconds * factor, cpu_seconds=timing.cpu_seconds * factor)


PARTS = {
    "startup": compare_startup,
    "jobs": compare_jobs,
    "study": compare_study,
    "large": compare_large_job,
}

if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        print_comparisons(
            comparison
            for name in sys.argv[1:] or ("startup", "jobs", "study")
            for comparison in PARTS[name](Path(temporary_directory))
        )
