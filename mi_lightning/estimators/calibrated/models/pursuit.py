"""Projection pursuit: the combination of columns along which a dependence is strongest."""

import numpy as np
from scipy import optimize, special

from mi_lightning.estimators.calibrated.prepared import PreparedVariable
from mi_lightning.estimators.calibrated.screening import Projection

FREQUENCIES = np.pi * np.arange(1, 7, dtype=np.float32)
MAX_EVALUATIONS = 20
MAX_TRAINING_ROWS = 3000
RIDGE = 0.01


def pursue_projection(
    x: PreparedVariable, y: PreparedVariable, start: Projection, rng: np.random.Generator
) -> tuple[Projection, Projection]:
    """Maximize the squared canonical correlations of the cosine bases of two projections.

    A label is not projected.

    Returns:
        The projection along the mean of the folds' directions, and that of each row along the
        directions that were fitted without its group.
    """
    variables, folds = (x.whitened, y.whitened), x.design.folds
    initial = [
        _normalize_direction(v.T @ each[:, 0]) for v, each in zip(variables, start, strict=True)
    ]
    totals, held_out = [0 * each for each in initial], np.zeros((2, len(x.columns), 1))
    for fold in folds:
        rows = rng.permutation(fold.training)[:MAX_TRAINING_ROWS]
        best = optimize.minimize(
            _compute_loss,
            np.concatenate(initial),
            args=(*(each[rows].astype(np.float32) for each in variables), y.label is not None),
            jac=True,
            method="L-BFGS-B",
            options={"maxfun": MAX_EVALUATIONS, "ftol": 1e-4},
        )
        for index, direction in enumerate(
            map(_normalize_direction, np.split(best.x, [len(initial[0])]))
        ):
            totals[index] += direction
            held_out[index, fold.test, 0] = variables[index][fold.test] @ direction
    u, v = (
        each @ _normalize_direction(total)[:, None]
        for each, total in zip(variables, totals, strict=True)
    )
    return (u, v), (held_out[0], held_out[1])


def _normalize_direction(direction: np.ndarray) -> np.ndarray:
    return direction / (np.linalg.norm(direction) + 1e-12)


def _compute_loss(
    directions: np.ndarray, x: np.ndarray, y: np.ndarray, is_label: bool
) -> tuple[float, np.ndarray]:
    x_direction, y_direction = np.split(directions, [x.shape[1]])
    f, f_slopes = _expand_projection(x, x_direction)
    g, g_slopes = (y - y.mean(axis=0), None) if is_label else _expand_projection(y, y_direction)
    cross = f.T @ g / len(x)
    f_inverse, g_inverse = (
        np.linalg.inv(basis.T @ basis / len(x) + RIDGE * np.eye(basis.shape[1], dtype=np.float32))
        for basis in (f, g)
    )
    g_from_f, f_from_g = f_inverse @ cross, g_inverse @ cross.T
    coupling = g_from_f @ g_inverse
    x_gradient = _project_gradient(x, x_direction, (g - f @ g_from_f) @ coupling.T * f_slopes)
    y_gradient = np.zeros_like(y_direction)
    if not is_label:
        y_gradient = _project_gradient(y, y_direction, (f - g @ f_from_g) @ coupling * g_slopes)
    return -float(np.trace(g_from_f @ f_from_g)), -2 * np.r_[x_gradient, y_gradient] / len(x)


def _expand_projection(values: np.ndarray, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centered cosine basis of a projection, and its derivative along it."""
    projection = (values @ _normalize_direction(direction).astype(np.float32))[:, None]
    angles = special.ndtr(projection) * FREQUENCIES
    cosines, density = np.cos(angles), np.exp(-(projection**2) / 2) * (2 * np.pi) ** -0.5
    return cosines - cosines.mean(axis=0), -np.sin(angles) * FREQUENCIES * density


def _project_gradient(values: np.ndarray, direction: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Map derivatives along the projection to the direction, whose length does not matter."""
    gradient, unit = slopes.sum(axis=1) @ values, _normalize_direction(direction)
    return (gradient - unit * (unit @ gradient)) / (np.linalg.norm(direction) + 1e-12)
