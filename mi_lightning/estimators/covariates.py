"""The regression basis that stands for the covariates, and class probabilities given it."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import optimize, special

from mi_lightning.errors import InputError
from mi_lightning.estimators.transforms import encode_one_hot, scale_robustly, standardize_columns

MAX_SPLINE_COLUMNS = 10
# Interactions are added while the basis has at most this many columns per independent value.
MAX_BASIS_FRACTION = 0.2
MAX_LOGISTIC_STEPS = 60


def build_spline_basis(values: np.ndarray, column_count: int) -> np.ndarray:
    """Return a natural cubic spline basis with knots at quantiles, without the intercept.

    With d_k = ((v - t_k)+^3 - (v - t_K)+^3) / (t_K - t_k) for knots t_1 to t_K, the columns are v
    and d_k - d_(K-1). A column with few distinct values gets an indicator for each instead.
    """
    levels, level = np.unique(values, return_inverse=True)
    if len(levels) <= column_count + 1:
        return encode_one_hot(level)[:, 1:]
    values = scale_robustly(values[:, None])
    knots = np.quantile(np.unique(values), np.linspace(0.025, 0.975, column_count + 1))
    cubes = np.maximum(values - knots, 0) ** 3
    ramps = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.hstack([values, ramps[:, :-1] - ramps[:, -1:]])


def build_covariate_basis(columns: Sequence[np.ndarray], group: np.ndarray) -> np.ndarray:
    """Expand covariates into splines, class indicators and their pairwise interactions.

    Args:
        columns: Float columns are numeric, and integer columns hold class numbers.
        group: The independent unit of each row. A covariate that is constant within groups has
            only as many independent values as there are groups, and gets a smaller spline.
    """
    first_row = np.unique(group, return_index=True)[1]
    bases, value_counts = [], []
    for column in columns:
        constant = np.array_equal(column[first_row][group], column)
        value_counts.append(len(first_row) if constant else len(column))
        if column.dtype.kind == "f":
            # Growth as n^(1/3) undersmooths, so the approximation error does not bias the test.
            size = np.clip(round(value_counts[-1] ** (1 / 3)), 2, MAX_SPLINE_COLUMNS)
            bases.append(standardize_columns(build_spline_basis(column, int(size))))
        else:
            class_number = np.unique_inverse(column).inverse_indices
            bases.append(standardize_columns(encode_one_hot(class_number)[:, 1:]))
    main_effects = np.hstack(bases)
    if main_effects.shape[1] > len(group) / 2:
        raise InputError(
            f"The covariates need {main_effects.shape[1]} regression columns for {len(group)} "
            "rows. Pass fewer covariates, or merge the rare classes of a categorical one."
        )
    # Each numeric covariate interacts through its linear term, and with a class through two terms.
    interactions = []
    for i, j in combinations(range(len(columns)), 2):
        numeric = [columns[index].dtype.kind == "f" for index in (i, j)]
        left, right = (
            bases[index][:, : 3 - sum(numeric)] if is_numeric else bases[index]
            for index, is_numeric in zip((i, j), numeric, strict=True)
        )
        products = (left[:, :, None] * right[:, None, :]).reshape(len(group), -1)
        used = sum(each.shape[1] for each in [main_effects, *interactions, products])
        if used <= MAX_BASIS_FRACTION * max(value_counts[i], value_counts[j]):
            interactions.append(products)
    return np.hstack([main_effects, *interactions])


def fit_class_probabilities(
    label: np.ndarray, substratum: np.ndarray, basis: np.ndarray, unit_count: int
) -> np.ndarray:
    """Return P(class | substratum, covariates) for each row, shape (row_count, class_count).

    The substratum's class frequencies are the offset of a multinomial logistic regression on the
    whitened `basis`, with a standard normal prior on its weights over `unit_count` observations.
    """
    counts = np.zeros((substratum.max() + 1, label.max() + 1))
    np.add.at(counts, (substratum, label), 1)
    frequencies = (counts / counts.sum(axis=1, keepdims=True))[substratum]
    if not basis.size:
        return frequencies
    features, offset = np.hstack([np.ones((len(label), 1)), basis]), np.log(frequencies + 1e-300)
    weights = fit_logistic_regression(features, label, offset, penalty=len(label) / unit_count)
    return special.softmax(offset + features @ weights, axis=1)


def fit_logistic_regression(
    features: np.ndarray, label: np.ndarray, offset: np.ndarray, penalty: float
) -> np.ndarray:
    """Minimize -log P(label) + penalty |W|^2 / 2, where P is softmax(offset + features W)."""
    rows, shape = np.arange(len(label)), (features.shape[1], offset.shape[1])
    # Scaling each weight by its curvature halves the number of steps.
    scale = ((features**2).sum(axis=0) / shape[1] + penalty)[:, None] ** -0.5

    # Classes come first, because NumPy reduces a short last axis slowly.
    offset = np.ascontiguousarray(offset.T)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights = scale * parameters.reshape(shape)
        logits = weights.T @ features.T
        logits += offset
        logits -= logits.max(axis=0)
        loss = penalty * (weights**2).sum() / 2 - logits[label, rows].sum()
        errors = np.exp(logits, out=logits)
        totals = errors.sum(axis=0)
        errors /= totals
        errors[label, rows] -= 1
        gradient = scale * ((errors @ features).T + penalty * weights)
        return loss + np.log(totals).sum(), gradient.ravel()

    options = {"maxiter": MAX_LOGISTIC_STEPS, "ftol": 1e-4}
    start = np.zeros(np.prod(shape))
    best = optimize.minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options)
    return scale * best.x.reshape(shape)
