"""Whether the loss of incomplete rows depends on a label."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from mi_lightning.estimates import ALPHA

MAX_LISTED_CLASSES = 6


def describe_selective_loss(kept: Mapping[str, int], dropped: Mapping[str, int]) -> str | None:
    """Name the population that a result is about, if rows were lost unevenly between classes.

    The G-test of the class by retention table decides, at level ALPHA.

    Args:
        kept, dropped: The row counts of each class.

    Returns:
        A noun phrase for `Result.population`, or None if the loss does not depend on the class.
    """
    classes = list(dict.fromkeys([*kept, *dropped]))
    table = np.array([[kept.get(name, 0), dropped.get(name, 0)] for name in classes], float)
    if len(classes) < 2 or not table.sum(axis=0).all():
        return None
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    if special.chdtrc(len(classes) - 1, 2 * special.rel_entr(table, expected).sum()) >= ALPHA:
        return None
    rates = table[:, 1] / table.sum(axis=1).clip(min=1)
    order = np.argsort(-rates, kind="stable")[:MAX_LISTED_CLASSES]
    losses = ", ".join(f"{rates[index]:.0%} of {classes[index]}" for index in order)
    return f"rows with complete values only, which excludes {losses}"
