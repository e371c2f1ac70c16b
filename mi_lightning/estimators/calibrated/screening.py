"""Tests of nonlinear dependence, which also suggest the projections along which it lies."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy import special

from mi_lightning.estimators.calibrated.independence import (
    PAIRWISE_WEIGHT,
    QUADRATIC_WEIGHT,
    CovarianceTest,
    PermutationTest,
)
from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.transforms import (
    compute_cosine_basis,
    compute_uniform_ranks,
    standardize_columns,
    whiten_columns,
)

# Standardized linear combinations of the columns of x and of y, each of shape (rows, count).
type Projection = tuple[np.ndarray, np.ndarray]

MAX_CANDIDATES = 12
MAX_COSINE_ORDER, MAX_COSINES = 8, 512
MIN_DIRECTIONS = 12  # A narrower variable is also screened along random combinations.
MAX_SCREENED_COLUMNS = 256
SCREENED_COMPONENTS = 32
MAX_SCREENED_CLASSES = 32
MAX_PRODUCT_VALUES = 40_000_000
MAX_PRODUCT_ENTRIES = 40_000
CANDIDATE_LEVEL = 0.02
CANDIDATE_DRAWS = 24
MIN_DUPLICATE_CORRELATION = 0.8


@dataclass
class Candidates:
    """Where the dependence departs from a Gaussian one.

    Attributes:
        projections: To be measured as they are.
        starts: To start projection pursuit from.
        planes: Two directions of one variable whose products follow the other variable.
        x_columns, y_columns: The indices of the columns that stood out.
        detection_limits: For each test, the MI in nats that it would probably have detected.
    """

    projections: list[Projection] = field(default_factory=list)
    starts: list[Projection] = field(default_factory=list)
    planes: list[Projection] = field(default_factory=list)
    x_columns: list[int] = field(default_factory=list)
    y_columns: list[int] = field(default_factory=list)
    detection_limits: dict[str, float] = field(default_factory=dict)


def screen_nonlinear(test: PermutationTest, x: PreparedVariable, y: PreparedVariable) -> Candidates:
    """Run the pairwise and the quadratic tests. Only y may be a label."""
    candidates = Candidates()
    _screen_pairs(test, x, y, candidates)
    pairwise_starts, candidates.starts = candidates.starts, []
    _screen_products(test, x, y, candidates, is_swapped=False)
    if y.label is None:
        _screen_products(test, y, x, candidates, is_swapped=True)
    candidates.starts = pairwise_starts[:2] + candidates.starts + pairwise_starts[2:]
    return candidates


def is_new_projection(projection: Projection, known: list[Projection]) -> bool:
    """Return whether a projection of one direction per variable differs from all known ones."""
    threshold = MIN_DUPLICATE_CORRELATION * len(projection[0])
    return not any(
        all(abs(np.vdot(a, b)) > threshold for a, b in zip(projection, other, strict=True))
        for other in known
    )


def _screen_pairs(
    test: PermutationTest, x: PreparedVariable, y: PreparedVariable, candidates: Candidates
) -> None:
    """Score each pair of directions by the covariances of the cosines of their ranks.

    A pair is a candidate if these differ from those of an equally correlated Gaussian pair.
    """
    design, is_numeric = x.design, y.label is None
    (u, u_count), (v, v_count) = (_select_directions(each, test.rng) for each in (x, y))
    order_count = int(np.clip(MAX_COSINES // max(u.shape[1], v.shape[1]), 2, MAX_COSINE_ORDER))
    u_basis = compute_cosine_basis(compute_uniform_ranks(u, test.rng), order_count)
    v_basis = y.whitened[:, None, :MAX_SCREENED_CLASSES].astype(np.float32)
    if is_numeric:
        v_basis = compute_cosine_basis(compute_uniform_ranks(v, test.rng), order_count)
    shape = (*u_basis.shape[1:], *v_basis.shape[1:])
    u_flat, v_flat = (
        design.residualize_columns(each.reshape(len(u), -1)) for each in (u_basis, v_basis)
    )
    variance = design.compute_null_variance(u_flat, v_flat)
    precision = (1 / variance).reshape(shape).astype(np.float32)
    # Low frequencies count for more, since most real dependence is smooth.
    u_weights = np.arange(1, order_count + 1, dtype=np.float32) ** -0.5
    v_weights = u_weights if is_numeric else np.ones(shape[3], np.float32)

    def score_pairs(cross: np.ndarray) -> np.ndarray:
        return u_weights @ (cross**2 * precision @ v_weights)

    def compute_statistic(cross: np.ndarray) -> np.ndarray:
        return score_pairs(cross.reshape(-1, *shape)).max(axis=(1, 2))

    test.run_covariance_test(
        PAIRWISE_WEIGHT, CovarianceTest(u_flat, v_flat, design, compute_statistic)
    )

    cross = design.compute_covariance(u_flat, v_flat).reshape(shape)
    if is_numeric:
        table = _tabulate_gaussian_covariances()[:, :order_count, :order_count]
        index = np.rint((cross[:, 0, :, 0].clip(-1, 1) + 1) / 2 * (len(table) - 1)).astype(int)
        cross = cross - table[index].transpose(0, 2, 1, 3)
    else:
        # A shift of the class means explains the part of each cosine that is linear in u.
        slopes = np.einsum("nd,ndk->dk", u, u_basis) / len(u)
        cross = (
            cross - slopes[:, :, None, None] * design.compute_covariance(u, v_flat)[:, None, None]
        )
    scores = score_pairs(cross)
    # Under the null a score is a weighted sum of chi-squares, approximated here by two moments.
    weights = np.outer(u_weights, v_weights)
    scale = (weights**2).sum() / weights.sum()
    threshold = scale * special.chdtri(weights.sum() / scale, CANDIDATE_LEVEL / scores.size)
    noncentrality = (1.5 * threshold - weights.sum()) / np.median(weights[:2, :2])
    candidates.detection_limits["pairwise nonlinear"] = noncentrality * np.median(variance) / 2

    pairs = np.argwhere(scores > threshold)
    pairs = pairs[np.argsort(-scores[*pairs.T])][: 5 * MAX_CANDIDATES]
    is_column = (pairs < [u_count, v_count]).all(axis=1)
    is_radius = (pairs == [u.shape[1] - 1, v.shape[1] - 1]) & [
        0 < u_count < u.shape[1],
        0 < v_count < v.shape[1],
    ]
    candidates.x_columns, candidates.y_columns = (
        np.unique(each).tolist() for each in pairs[is_column].T
    )
    candidates.projections = _select_distinct(u, v, pairs[is_column])
    candidates.starts = _select_distinct(u, v, pairs[~is_radius.any(axis=1)])


def _select_distinct(u: np.ndarray, v: np.ndarray, pairs: np.ndarray) -> list[Projection]:
    projections: list[Projection] = []
    for i, j in pairs:
        projection = u[:, [i]], v[:, [j]]
        if len(projections) < MAX_CANDIDATES and is_new_projection(projection, projections):
            projections.append(projection)
    return projections


def _select_directions(
    variable: PreparedVariable, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Return the directions to screen, and how many of the first ones are plain columns.

    Random combinations follow the columns of a narrow variable, and the Mahalanobis radius is last.
    """
    if variable.label is not None or variable.width == 1:
        return variable.whitened[:, :1], 1
    if variable.width > MAX_SCREENED_COLUMNS or variable.width > len(variable.columns) / 2:
        return standardize_columns(variable.principal_components[:, :SCREENED_COMPONENTS]), 0
    whitened = variable.whitened
    combinations = rng.standard_normal((whitened.shape[1], max(MIN_DIRECTIONS - variable.width, 0)))
    radius = (whiten_columns(variable.columns + variable.tie_jitter) ** 2).sum(
        axis=1, keepdims=True
    )
    return standardize_columns(
        np.hstack([variable.columns, whitened @ combinations, radius])
    ), variable.width


def _screen_products(
    test: PermutationTest,
    x: PreparedVariable,
    y: PreparedVariable,
    candidates: Candidates,
    *,
    is_swapped: bool,
) -> None:
    """Score the third moments E[x_i x_j y_k] along the best combination of the columns of x."""
    design = x.design
    v = _select_whitened(y, SCREENED_COMPONENTS)
    limit = min(MAX_PRODUCT_VALUES // design.row_count, MAX_PRODUCT_ENTRIES // v.shape[1])
    max_width = int(np.sqrt(2 * limit))
    u = _select_whitened(x, max_width)
    width, (first, second) = u.shape[1], np.triu_indices(u.shape[1])
    position = np.empty((width, width), int)
    position[first, second] = position[second, first] = np.arange(len(first))
    products = design.residualize_columns(u[:, first] * u[:, second])

    def compute_gram(cross: np.ndarray) -> np.ndarray:
        unfolded = cross[:, position].reshape(len(cross), width, -1)
        return unfolded @ unfolded.mT

    def compute_statistic(cross: np.ndarray) -> np.ndarray:
        gram = compute_gram(cross)
        squared = gram @ gram
        return np.einsum("bij,bij->b", squared, squared) ** 0.25

    weight = QUADRATIC_WEIGHT / (2 if y.label is None else 1)
    quadratic = CovarianceTest(products, v, design, compute_statistic)
    fraction = test.run_covariance_test(weight, quadratic, CANDIDATE_DRAWS)
    # A spike stands out of the spectrum of a random matrix at about this signal strength.
    variance = np.median(design.compute_null_variance(products[:, :256], v))
    noncentrality = 4 * width * np.sqrt(v.shape[1]) + 20
    limits = candidates.detection_limits
    limit = noncentrality * variance / 2 if x.width <= max_width else np.inf
    limits["quadratic"] = max(limits.get("quadratic", 0.0), limit)
    if fraction > CANDIDATE_LEVEL:
        return

    cross = design.compute_covariance(products, v)
    moments = cross[position]
    i, j, k = np.unravel_index(np.abs(moments).argmax(), moments.shape)
    sizes, axes = np.linalg.eigh(compute_gram(cross[None])[0])
    axes = axes[:, sizes > sizes[-1] / 2][:, ::-1][:, :2]
    partners = np.array([np.linalg.svd(np.tensordot(axis, moments, 1))[2][0] for axis in axes.T])

    def orient_projection(own: np.ndarray, other: np.ndarray) -> Projection:
        own, other = own.astype(float), other.astype(float)
        return (other, own) if is_swapped else (own, other)

    candidates.projections.append(orient_projection(u[:, np.unique([i, j])], v[:, [k]]))
    for axis, partner in zip(axes.T, partners, strict=True):
        candidates.starts.append(orient_projection(u @ axis[:, None], v @ partner[:, None]))
    if axes.shape[1] == 2:
        candidates.planes.append(orient_projection(u @ axes, v @ partners[:1].T))


def _select_whitened(variable: PreparedVariable, max_width: int) -> np.ndarray:
    max_width = min(max_width, max(len(variable.columns) // 2, 1))
    if variable.width <= max_width:
        return variable.whitened.astype(np.float32)
    return standardize_columns(variable.principal_components[:, :max_width]).astype(np.float32)


@cache
def _tabulate_gaussian_covariances() -> np.ndarray:
    """Tabulate the cosines' covariances in a Gaussian pair, by that of the first, from -1 to 1."""
    nodes = special.ndtri((np.arange(200) + 0.5) / 200)
    noise = special.ndtri((np.arange(60) + 0.5) / 60)
    basis = compute_cosine_basis(special.ndtr(nodes), MAX_COSINE_ORDER)
    tables = []
    for angle in np.linspace(np.pi, 0, 61):
        partner = special.ndtr(np.cos(angle) * nodes[:, None] + np.sin(angle) * noise)
        expected = compute_cosine_basis(partner, MAX_COSINE_ORDER).mean(axis=1)
        tables.append(basis.T @ expected / len(nodes))
    flat = np.reshape(tables, (len(tables), -1))
    fine = [np.interp(np.linspace(-1, 1, 2001), flat[:, 0], entry) for entry in flat.T]
    return np.transpose(fine).reshape(-1, MAX_COSINE_ORDER, MAX_COSINE_ORDER).astype(np.float32)
