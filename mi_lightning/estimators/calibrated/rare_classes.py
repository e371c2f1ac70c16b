"""Merging the classes of a label that too few groups have for a model to be validated."""

from dataclasses import replace

import numpy as np

from mi_lightning.estimators.calibrated.contingency import compute_conditional_entropy
from mi_lightning.estimators.calibrated.design import ClusterDesign, renumber_codes
from mi_lightning.estimators.variables import Variable

MIN_CLASS_BLOCKS = 3
MAX_MERGED_FRACTION = 0.5


def merge_rare_classes(label: Variable, design: ClusterDesign) -> tuple[Variable, float]:
    """Merge the classes that occur in fewer than `MIN_CLASS_BLOCKS` jackknife blocks.

    The mean of such a class is confounded with the effects of its groups, and leaving out a block
    makes its covariance singular. If they hold most rows, only classes of one block are merged.

    Returns:
        The merged label, and the entropy of `label` given it, which bounds the MI that is lost.
    """
    values, groups = label.values, design.groups
    occupied_cells = np.unique(values * groups.block_count + groups.block)
    block_counts = np.bincount(occupied_cells // groups.block_count)[values]
    is_rare = block_counts < MIN_CLASS_BLOCKS
    if is_rare.mean() > MAX_MERGED_FRACTION:
        is_rare = block_counts == 1
    if is_rare.all() or len(np.unique(values[is_rare])) < 2:
        return label, 0.0
    merged = renumber_codes(np.where(is_rare, -1, values))
    condition = renumber_codes(design.layout.substratum * label.width + merged)
    return replace(label, values=merged), compute_conditional_entropy(values, condition)
