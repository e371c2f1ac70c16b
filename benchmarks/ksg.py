"""Time `ksg` against SciPy, scikit-learn and any installed peer, checking that the values agree.

uv run --with infomeasure --with npeet-plus python -m benchmarks.ksg
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import digamma
from sklearn.feature_selection import mutual_info_regression

from benchmarks.harness import Comparison, measure_call, print_comparisons
from mi_lightning import ksg

K = 5
CDIST, TREE, SKLEARN = "SciPy's cdist", "SciPy's k-d tree", "scikit-learn"
NPEET, INFOMEASURE = "npeet_plus", "infomeasure"
# row_count, x_dim, y_dim, and the minimum speedup over each baseline that takes under a minute.
CASES: list[tuple[int, int, int, dict[str, float | None]]] = [
    (500, 9, 32, {CDIST: 3, TREE: 3, NPEET: 5, INFOMEASURE: 5}),
    (5000, 9, 32, {CDIST: 3, TREE: 3, NPEET: 5, INFOMEASURE: 5}),
    (100_000, 1, 1, {SKLEARN: 3, TREE: None, NPEET: 3, INFOMEASURE: 3}),
    (1_000_000, 1, 1, {SKLEARN: 3}),
    (100_000, 3, 3, {TREE: None, NPEET: 3}),
]


def _compute_from_counts(n_x: np.ndarray, n_y: np.ndarray) -> float:
    """The counts include the row itself."""
    return digamma(K) + digamma(len(n_x)) - np.mean(digamma(n_x) + digamma(n_y))


def estimate_with_cdist(x: np.ndarray, y: np.ndarray) -> float:
    distances = [cdist(values, values, "chebyshev") for values in (x, y)]
    radius = np.partition(np.maximum(*distances), K)[:, [K]]
    return _compute_from_counts(*((values < radius).sum(axis=1) for values in distances))


def estimate_with_tree(x: np.ndarray, y: np.ndarray) -> float:
    joint, options = np.hstack([x, y]), {"p": np.inf, "workers": -1}
    radius = np.nextafter(KDTree(joint).query(joint, [K + 1], **options)[0][:, 0], 0)
    return _compute_from_counts(
        *(
            KDTree(values).query_ball_point(values, radius, return_length=True, **options)
            for values in (x, y)
        )
    )


def estimate_with_sklearn(x: np.ndarray, y: np.ndarray) -> float:
    return mutual_info_regression(x, y[:, 0], n_neighbors=K, random_state=0)[0]


def find_baselines() -> dict[str, Callable[[np.ndarray, np.ndarray], float]]:
    baselines = {
        CDIST: estimate_with_cdist,
        TREE: estimate_with_tree,
        SKLEARN: estimate_with_sklearn,
    }
    if find_spec(NPEET):
        import npeet_plus

        baselines[NPEET] = partial(npeet_plus.mi, k=K, base=np.e)
    if find_spec(INFOMEASURE):
        import infomeasure

        baselines[INFOMEASURE] = partial(infomeasure.mutual_information, approach="ksg", k=K)
    return baselines


def run_comparisons(
    peers: dict[str, Callable[[np.ndarray, np.ndarray], float]],
) -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    for row_count, x_dim, y_dim, targets in CASES:
        x = rng.standard_normal((row_count, x_dim))
        y = x[:, :1] + rng.standard_normal((row_count, y_dim))
        x, y = ((values - values.mean(axis=0)) / values.std(axis=0) for values in (x, y))
        timing = measure_call(partial(ksg, x, y, K), repeats=20 if row_count < 1000 else 3)
        for name, target in targets.items():
            if name in peers:
                baseline = measure_call(
                    partial(peers[name], x, y), repeats=20 if row_count < 1000 else 1
                )
                if abs(baseline.value - timing.value) > (1e-9 if name in (CDIST, TREE) else 1e-3):
                    raise SystemExit(
                        f"ksg gives {timing.value}, but {name} gives {baseline.value}."
                    )
                yield Comparison(
                    f"`ksg`, {x_dim} x {y_dim}, {row_count:,} rows", timing, name, baseline, target
                )


if __name__ == "__main__":
    print_comparisons(run_comparisons(peers := find_baselines()))
    if missing := [name for name in (NPEET, INFOMEASURE) if name not in peers]:
        print(f"\nNot installed, so not run: {', '.join(missing)}.")
