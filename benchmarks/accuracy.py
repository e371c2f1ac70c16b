"""The estimate's error, coverage and power on known truths, beside its peers' errors.

python -m benchmarks.accuracy [--samples 40] [--seed 0] [--only PATTERN] [--figure FILE]
python -m benchmarks.accuracy --nulls [--samples 400]
"""

import argparse
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from matplotlib.figure import Figure

from benchmarks import cases, peers, real_families
from benchmarks.cases import Case
from benchmarks.families import Sample
from benchmarks.harness import SHARED
from mi_lightning import Result, estimate, ksg

PEERS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "Copula": peers.estimate_gaussian_copula,
    "KSG": ksg,
    "Blend": peers.estimate_blend,
    **({"SMILE": peers.estimate_smile} if find_spec("torch_mist") else {}),
}
NEURAL_PEERS = ("Blend", "SMILE")
MAX_NEURAL_ROWS = 2500
SLOW_SECTIONS, MAX_SLOW_SAMPLES = ("Sparse curves", "Wide", "Dense", "Known failures"), 10
TASKS_SECTION = "Published tasks"
TASKS = {"40 tasks, 5,000 rows": (5000, 0.02), "40 tasks, 500 rows": (500, 0.06)}


@dataclass(frozen=True)
class CaseSummary:
    """Means over a case's samples. `errors` holds ours first, and then each peer's or NaN."""

    section: str
    name: str
    target: float | None
    truth: float
    errors: list[float]
    coverage: float
    finite_fraction: float
    power: float


def list_sections() -> dict[str, dict[str, Case]]:
    sections = {
        "Gaussian": cases.GAUSSIAN,
        "Labels": cases.LABELS,
        "Study designs": cases.DESIGNS,
        "Sparse curves": cases.CURVES,
        "Wide": cases.WIDE,
        "Dense": cases.DENSE,
    }
    if SHARED.is_dir():
        sections["From real speech"] = {
            "RAVDESS, permuted": Case(
                real_families.build_unpaired_speech(by_speaker=False), 500, 0.06
            ),
            "RAVDESS, other speakers": Case(
                real_families.build_unpaired_speech(by_speaker=True), 500, 0.06
            ),
            **{
                f"fitted mixture of {count}": Case(
                    real_families.build_fitted_mixture(count), 2500, 0.2, 5
                )
                for count in (4, 8, 12)
            },
        }
    sections["Known failures"] = cases.KNOWN_FAILURES
    for section in SLOW_SECTIONS:
        sections[section] = {
            name: replace(case, max_samples=min(case.max_samples, MAX_SLOW_SAMPLES))
            for name, case in sections[section].items()
        }
    return sections


def draw_samples(case: Case, count: int, seed: int) -> Iterator[Sample]:
    for index in range(min(count, case.max_samples)):
        yield case.sampler(np.random.default_rng([seed, index]), case.row_count)


def run_estimate(sample: Sample, seed: int) -> Result:
    return estimate(sample.x, sample.y, sample.groups, seed=seed, published=False, **sample.design)


def compute_peer_error(name: str, samples: list[Sample], neural_count: int) -> float:
    """Return a peer's mean error, clipped at 0. It gets a label as indicators."""
    if name in NEURAL_PEERS:
        samples = samples[:neural_count] if len(samples[0].x) <= MAX_NEURAL_ROWS else []
    errors = []
    for sample in samples:
        y = sample.y if sample.y.ndim == 2 else 1.0 * (sample.y[:, None] == np.unique(sample.y)[1:])
        errors.append(abs(np.maximum(PEERS[name](sample.x, y), 0) - sample.truth))
    return float(np.mean(errors)) if errors else np.nan


def list_targets() -> dict[tuple[str, str], float | None]:
    """Return the target of each section and case, in the order of the table."""
    sections = list_sections().items()
    targets = {
        (section, name): case.target for section, named in sections for name, case in named.items()
    }
    tasks = {(TASKS_SECTION, name): target for name, (_, target) in TASKS.items()}
    return targets | (tasks if SHARED.is_dir() else {})


def summarize_case(section: str, name: str, sample_count: int, seed: int) -> CaseSummary:
    """Run one case. It is named, since a sampler cannot be sent to a worker process."""
    if section == TASKS_SECTION:
        drawn = real_families.load_published_tasks(TASKS[name][0])
    else:
        drawn = list(draw_samples(list_sections()[section][name], sample_count, seed))
    target, runs = list_targets()[section, name], []
    neural_count = len(drawn) if section == TASKS_SECTION else 1
    for index, sample in enumerate(drawn):
        result, truth = run_estimate(sample, index), abs(sample.truth)
        is_covered = result.low is not None and result.low <= truth <= result.high
        runs.append(
            [
                truth,
                abs(result.mi - truth),
                is_covered,
                not result.lower_bound,
                result.p_value < 0.05,
            ]
        )
    truth, error, *rates = np.mean(runs, axis=0)
    errors = [error, *(compute_peer_error(peer, drawn, neural_count) for peer in PEERS)]
    return CaseSummary(section, name, target, truth, errors, *rates)


def format_row(summary: CaseSummary) -> str:
    error, *others = ("-" if np.isnan(each) else f"{each:.3f}" for each in summary.errors)
    target = (
        ""
        if summary.target is None
        else f"{summary.target}" + ", missed" * bool(summary.errors[0] > summary.target)
    )
    rates = (f"{each:.0%}" for each in (summary.coverage, summary.finite_fraction, summary.power))
    return (
        f"| {' | '.join([summary.name, f'{summary.truth:.2f}', error, target, *rates, *others])} |"
    )


def plot_errors(summaries: list[CaseSummary], path: Path) -> None:
    """Plot each estimator's mean error in each section, over the cases where it ran."""
    sections = list(dict.fromkeys(each.section for each in summaries))
    figure = Figure(figsize=(7.2, 3.6), layout="constrained")
    axes = figure.subplots()
    styles = zip(
        ["mi-lightning", *PEERS],
        "osD^v",
        ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#555555"],
        strict=False,
    )
    for index, (name, marker, color) in enumerate(styles):
        errors = [
            np.nanmean([s.errors[index] for s in summaries if s.section == section])
            for section in sections
        ]
        axes.plot(
            errors, sections, marker, color=color, label=name, markersize=9 if index == 0 else 5
        )
    axes.set(xscale="log", xlabel="Mean absolute error, nats", ylim=(len(sections) - 0.5, -0.5))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="y", color="#e2e2e2")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=130)


def print_accuracy(options: argparse.Namespace) -> None:
    header = ["Case", "Truth", "Error", "Target", "Covered", "Finite", "p < 0.05", *PEERS]
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    summaries: list[CaseSummary] = []
    selected = (
        delayed(summarize_case)(section, name, options.samples, options.seed)
        for section, name in list_targets()
        if re.search(options.only, f"{section}: {name}")
    )
    for summary in Parallel(-1, return_as="generator")(selected):
        if not summaries or summaries[-1].section != summary.section:
            print(f"| **{summary.section}** |{' |' * (len(header) - 1)}")
        summaries.append(summary)
        print(format_row(summary), flush=True)
    if options.figure:
        plot_errors(summaries, options.figure)


def measure_false_positives(name: str, sample_count: int, seed: int) -> str:
    samples = enumerate(draw_samples(cases.NULLS[name], sample_count, seed))
    return f"| {name} | {np.mean([run_estimate(s, i).p_value < 0.05 for i, s in samples]):.1%} |"


def print_false_positives(options: argparse.Namespace) -> None:
    print("| Design | p < 0.05 |\n|---|---|")
    names = (name for name in cases.NULLS if re.search(options.only, name))
    jobs = (delayed(measure_false_positives)(name, options.samples, options.seed) for name in names)
    for row in Parallel(-1, return_as="generator")(jobs):
        print(row, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--samples", type=int, default=40, help="samples of each case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    parser.add_argument("--figure", type=Path, help="where to save the plot of errors")
    parser.add_argument("--nulls", action="store_true", help="count false positives instead")
    arguments = parser.parse_args()
    (print_false_positives if arguments.nulls else print_accuracy)(arguments)
