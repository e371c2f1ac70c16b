"""Coverage and error rates of the ranking and the comparisons on known truths, and their speed.

Run `python -m benchmarks.analyses [RUNS] [PART ...]`. Intervals must cover in at least 90% of runs,
and corrected tests may err in at most 7%.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, special, stats

from mi_lightning import (
    compare_predictors,
    compare_subgroups,
    estimate,
    rank_features,
    simulate_power,
)

type Outcomes = dict[str, float]

ALPHA = 0.05
DEFAULT_RUNS = 60
NULL_COLUMN_COUNT = 20
CORRELATIONS = np.array([0.2, 0.4, 0.6, 0.85])
GRID = np.linspace(-10, 60, 7001)


@dataclass(frozen=True)
class Design:
    """Draws standard normal columns whose rows depend on each other as in one kind of study.

    Attributes:
        arguments: The design arguments that describe it.
        confounder: Added to every variable, and accounted for by `arguments`.
    """

    draw_columns: Callable[[int], np.ndarray]
    arguments: dict[str, Any]
    confounder: np.ndarray | float = 0.0


def create_design(name: str, rng: np.random.Generator, group_count: int = 40) -> Design:
    sizes = rng.integers(2, 15, group_count) if name == "unequal speakers" else 8
    group = np.repeat(np.arange(group_count), sizes)
    row = np.arange(len(group))

    def draw_effects(factors: list[tuple[np.ndarray, float]], width: int) -> np.ndarray:
        factors = [*factors, (row, 1 - sum(fraction for _, fraction in factors))]
        return sum(f**0.5 * rng.standard_normal((u.max() + 1, width))[u] for u, f in factors)

    def draw_series(width: int) -> np.ndarray:
        noise = 0.6 * rng.standard_normal((2 * len(row) + 50, width))
        return signal.lfilter([1], [1, -0.8], noise, axis=0)[50:]

    by_speaker, age = partial(draw_effects, [(group, 0.5)]), rng.uniform(-2, 2, group_count)[group]
    crossed = partial(draw_effects, [(group, 0.3), (row % 16, 0.2)])
    return {
        "independent rows": Design(partial(draw_effects, []), {}),
        "speakers": Design(by_speaker, {"groups": group}),
        "unequal speakers": Design(by_speaker, {"groups": group}),
        "covariate": Design(by_speaker, {"groups": group, "covariates": age}, age[:, None] ** 2),
        "strata": Design(by_speaker, {"groups": group, "given": row % 2}, 2 * row[:, None] % 4),
        "items": Design(crossed, {"groups": group, "items": row % 16}),
        "time series": Design(draw_series, {}),
    }[name]


@cache
def compute_mixture_mi(means: tuple[float, ...]) -> float:
    """Return I(m + noise; m) for equally likely `means` and unit Gaussian noise, by quadrature."""
    density = stats.norm.pdf(GRID[:, None], means).mean(axis=1)
    return special.entr(density).sum() * (GRID[1] - GRID[0]) - stats.norm.entropy()


def compute_gaussian_mi(weights: np.ndarray, x: list[int], y: list[int]) -> float:
    """Return the MI of two sets of the columns `standard normals @ weights`."""
    determinants = [np.linalg.slogdet(weights[:, i].T @ weights[:, i])[1] for i in (x, y, x + y)]
    return (determinants[0] + determinants[1] - determinants[2]) / 2


def check_ranking(name: str, seed: int, correction: str = "max") -> Outcomes:
    """Rank four linear columns, a quadratic one, and correlated columns without information."""
    rng = np.random.default_rng(seed)
    is_label = name == "diagnosis"
    design = create_design("speakers" if is_label else name, rng)
    y, noise = design.draw_columns(1), design.draw_columns(5)
    null = 0.6 * design.draw_columns(1) + 0.8 * design.draw_columns(NULL_COLUMN_COUNT)
    if is_label:
        y = design.arguments["groups"][:, None] % 2
        linear, curved = 3 * CORRELATIONS * y + noise[:, :4], noise[:, 4:] * (1 + 3 * y)
        densities = stats.norm.pdf(np.linspace(-30, 30, 6001)[:, None], 0, [1, 4])
        entropies = special.entr([densities.mean(axis=1), *densities.T]).sum(axis=1) / 100
        truths = [compute_mixture_mi((0, 3 * each)) for each in CORRELATIONS]
        truths.append(entropies[0] - entropies[1:].mean())
    else:
        linear = CORRELATIONS * y + np.sqrt(1 - CORRELATIONS**2) * noise[:, :4]
        curved, nodes = y**2 + noise[:, 4:], special.ndtri((np.arange(2000) + 0.5) / 2000)
        truths = [*(-np.log1p(-(CORRELATIONS**2)) / 2), compute_mixture_mi(tuple(nodes**2))]
    x = np.hstack([linear, curved, null]) + design.confounder
    table = rank_features(
        x, y + design.confounder, **design.arguments, seed=seed, correction=correction
    ).sort_index()
    is_covered = (table["low"][:5] <= truths) & (table["high"][:5] >= truths)
    is_significant = table["p_adjusted"] < ALPHA
    false_rate = is_significant[5:].sum() / max(is_significant.sum(), 1)
    return {
        "linear coverage": is_covered[:4].mean(),
        "nonlinear coverage": is_covered[4],
        "nonlinear found": is_significant[4],
        "corrected error": false_rate if correction == "fdr" else is_significant[5:].any(),
        "uncorrected error": (table["p_value"][5:] < ALPHA).mean(),
        "false selection": table["step"][5:].notna().any(),
    }


def check_selection(name: str, seed: int) -> Outcomes:
    """Select among two independent causes and noisy copies of both."""
    design = create_design(name, np.random.default_rng(seed))
    causes, noise = design.draw_columns(2), design.draw_columns(9)
    x = np.hstack([causes, np.tile(causes, 4) + noise[:, 1:]]) + design.confounder
    y = causes @ [[1.5], [1]] + noise[:, :1] + design.confounder
    table = rank_features(x, y, **design.arguments, seed=seed).sort_index()
    # Either cause may come first, and the second then adds its whole signal-to-noise ratio.
    second = table["step"][:2].fillna(0).idxmax()
    truth = np.log1p([2.25, 1][second]) / 2
    return {
        "both causes selected": table["step"][:2].notna().all(),
        "false selection": table["step"][2:].notna().any(),
        "coverage of adds": table["adds_low"][second] <= truth <= table["adds_high"][second],
    }


def check_predictors(name: str, seed: int) -> Outcomes:
    """Compare overlapping predictors of equal MI, and a predictor with a noisy copy of itself."""
    design = create_design(name, np.random.default_rng(seed))
    # The columns are a, a, b, b and the target.
    symmetric, redundant = np.eye(6, 5), np.eye(6, 5)
    symmetric[5, [0, 2]], symmetric[[0, 2, 5], 4] = 1, 0.6
    redundant[0, [2, 4]] = 1
    outcomes = {}
    for weights, null_name in (symmetric, "difference"), (redundant, "b_given_a"):
        columns = design.draw_columns(6) @ weights + design.confounder
        result = compare_predictors(*np.hsplit(columns, [2, 4]), **design.arguments, seed=seed)
        a, b, joint = (compute_gaussian_mi(weights, x, [4]) for x in ([0, 1], [2, 3], [0, 1, 2, 3]))
        truths = {"difference": a - b, "a_given_b": joint - b, "b_given_a": joint - a}
        for key, truth in (truths | {"interaction": joint - a - b}).items():
            contrast = getattr(result, key)
            is_covered = contrast.low - 1e-9 <= truth <= contrast.high + 1e-9
            outcomes[f"{key} coverage"] = outcomes.get(f"{key} coverage", 0) + is_covered / 2
        outcomes[f"{null_name} error"] = getattr(result, null_name).p_value < ALPHA
    return outcomes


def check_subgroups(name: str, seed: int, *, is_shared: bool, group_count: int = 40) -> Outcomes:
    """Compare subgroups of equal MI, and then of different MI."""
    rng = np.random.default_rng(seed)
    design = create_design(name, rng, group_count)
    x, noise = design.draw_columns(2), design.draw_columns(1)
    group = design.arguments.get("groups", np.arange(len(x)) // 8)
    by = np.arange(len(x)) // 2 % 2 if is_shared else (group >= group_count // 2).astype(int)
    null, shifted = (
        compare_subgroups(
            x + design.confounder,
            np.array(slopes)[by, None] * x[:, :1] + noise + design.confounder,
            by,
            **design.arguments,
            seed=seed,
        )
        for slopes in ((0.8, 0.8), (1.2, 0.5))
    )
    # A label of two classes, whose means are 1.5 apart in both subgroups.
    label = group % 2 if is_shared else np.arange(len(x)) // 2 % 2
    labeled = compare_subgroups(
        x + design.confounder + [1.5, 0] * label[:, None], label, by, **design.arguments, seed=seed
    )
    return {
        "error with a label": labeled.p_value < ALPHA,
        "error": null.p_value < ALPHA,
        "coverage": shifted.low <= np.log(2.44 / 1.25) / 2 <= shifted.high,
        "power": shifted.p_value < ALPHA,
    }


def measure_rates(check: Callable[[int], Outcomes], runs: int) -> pd.Series:
    return pd.DataFrame([check(seed) for seed in range(runs)], dtype=float).mean()


def print_rates(checks: dict[str, Callable[[int], Outcomes]], runs: int) -> None:
    for index, (name, check) in enumerate(checks.items()):
        rates = measure_rates(check, runs)
        if not index:
            print(f"\n| Design | {' | '.join(rates.index)} |\n{'|---' * (len(rates) + 1)}|")
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


def print_power(runs: int) -> None:
    """Compare the simulation with the whole estimator on studies that are drawn here."""
    print("\n| Speakers | Simulated power | Measured | Simulated width | Measured |")
    print("|---" * 5 + "|")
    for count, row in simulate_power(0.08, [16, 32], 8, 3, 1).iterrows():
        results = []
        for seed in range(runs):
            design = create_design("speakers", np.random.default_rng(seed), count)
            x, noise = design.draw_columns(3), design.draw_columns(1)
            y = np.sqrt(np.expm1(0.16)) * x[:, :1] + noise
            results.append(estimate(x, y, **design.arguments, seed=seed, published=False))
        power = np.mean([each.p_value < ALPHA for each in results])
        width = np.median([each.high - each.low for each in results])
        print(
            f"| {count} | {row.power:.0%} | {power:.0%} | {row.interval_width:.2f} | {width:.2f} |"
        )


def print_speed(_: int) -> None:
    """Time a ranking of 88 columns at 500 rows against `estimate` on each of those columns."""
    print("\n| Target | Dependent columns | Ranking, CPU seconds | In single estimates |")
    print("|---" * 4 + "|")
    rng, group = np.random.default_rng(0), np.arange(500) // 10
    noise = rng.standard_normal((500, 89)) + rng.standard_normal((50, 89))[group]
    estimate(noise[:, 0], noise[:, 0] ** 2 + noise[:, 1], published=False)  # Loads numba's code.
    for name, y in ("numeric", noise[:, 88]), ("label", group % 2):
        for count in 8, 88:
            x = noise[:, :88] + (np.arange(88) < count) * (y / y.std())[:, None]
            start = time.process_time()
            rank_features(x, y, groups=group)
            middle = time.process_time()
            for column in x.T[::4]:
                estimate(column, y, groups=group, published=False)
            ratio = (middle - start) / (time.process_time() - middle) * len(x.T[::4])
            print(f"| {name} | {count} | {middle - start:.2f} | {ratio:.1f} |", flush=True)


DESIGNS = ("independent rows", "speakers", "unequal speakers", "covariate", "strata", "items")
DESIGNS += ("time series",)
RANKING_CHECKS = {name: partial(check_ranking, name) for name in (*DESIGNS, "diagnosis")}
RANKING_CHECKS["speakers, FDR"] = partial(check_ranking, "speakers", correction="fdr")
SUBGROUP_CHECKS = {
    f"{name}, {count} {'shared' if is_shared else 'disjoint'}": partial(
        check_subgroups, name, is_shared=is_shared, group_count=count
    )
    for name, count, is_shared in [
        ("speakers", 40, False),
        ("speakers", 24, True),
        ("unequal speakers", 60, True),
        ("covariate", 40, False),
        ("items", 40, False),
    ]
}
PARTS = {
    "ranking": partial(print_rates, RANKING_CHECKS),
    "selection": partial(print_rates, {n: partial(check_selection, n) for n in DESIGNS[:4]}),
    "predictors": partial(print_rates, {n: partial(check_predictors, n) for n in DESIGNS[1::2]}),
    "subgroups": partial(print_rates, SUBGROUP_CHECKS),
    "power": print_power,
    "speed": print_speed,
}

if __name__ == "__main__":
    run_count = int(sys.argv[1]) if sys.argv[1:] else DEFAULT_RUNS
    for part in sys.argv[2:] or PARTS:
        PARTS[part](run_count)
