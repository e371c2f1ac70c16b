"""Merge the classes of a tier's label that too few speakers have, as most words are.

The frames of one interval are nearly equal, so a class that occurs once identifies that occurrence.
Unmerged, the words of 16 TIMIT speakers, permuted over their intervals, gave 2.7 nats with a model
layer for a true 0. Merged, they gave 0. Merging can only lower the true MI.
"""

import pandas as pd

MERGED_CLASS = "(rare)"
MIN_CLASS_UNITS = 4
# With fewer speakers the unit is the recording, and with fewer of those nothing is merged.
MIN_UNIT_COUNT = 8
# The bias is at most about this fraction of the entropy, so a few rare phones keep their names.
MAX_UNMERGED_FRACTION = 0.02


def find_rare_classes(table: pd.DataFrame, name: str) -> list[str]:
    """List the classes of the column `name` to merge, among rows with a speaker and a recording."""
    for keys in (["corpus", "speaker"], ["corpus", "recording"]):
        rows = table[list(dict.fromkeys([name, *keys]))].dropna()
        row_counts = rows.value_counts(sort=False)
        if len(row_counts.index.droplevel(name).unique()) >= MIN_UNIT_COUNT:
            by_class = row_counts.groupby(level=name)
            rare = by_class.sum()[by_class.size() < MIN_CLASS_UNITS]
            is_worthwhile = len(rare) > 1 and rare.sum() > MAX_UNMERGED_FRACTION * len(rows)
            # If every class is rare, the label describes speakers, and merging would erase it.
            return rare.index.tolist() if is_worthwhile and len(rare) < len(by_class) else []
    return []
