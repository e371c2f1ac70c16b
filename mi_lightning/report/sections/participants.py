"""The participants of a job by class, with a test of each covariate between the classes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from mi_lightning.estimates import ALPHA, format_p_value
from mi_lightning.report.content import Table
from mi_lightning.report.design import list_covariates, list_strata_columns
from mi_lightning.report.formatting import MISSING, format_number, format_series
from mi_lightning.report.runs import Job

MAX_CLASSES = 30
MAX_LISTED_LEVELS = 4
_DEMOGRAPHIC_COLUMNS = ("age", "sex", "gender")
_NOTE = (
    "A number is the mean (standard deviation) over speakers, and a level has its number of "
    "speakers. Classes are compared by the Kruskal-Wallis test or the chi-squared test, with one "
    f"observation for each speaker and class. A covariate differs if p < {ALPHA}."
)


@dataclass(frozen=True)
class _CovariateSummary:
    cells: dict[str, str]
    p_value: float | None


def build_participant_tables(job: Job) -> list[Table]:
    """Build a table for each label of the job that has at most `MAX_CLASSES` classes."""
    result, stored_columns = job.result, job.list_feature_columns()
    labels = [c for each in result.variables.values() if each.categorical for c in each.columns]
    labels = [
        name for name in dict.fromkeys(labels) if name in stored_columns and name != "speaker"
    ]
    if not labels or "speaker" not in stored_columns:
        return []
    controlled = [*list_covariates(result), *list_strata_columns(result)]
    # Format 1 stored every column of a user's manifest, so only named ones may be shown.
    kept_columns = [name.casefold() for name in result.settings.get("keep_columns", ())]
    permitted = kept_columns if result.own_data else stored_columns
    demographics = [name for name in _DEMOGRAPHIC_COLUMNS if name in permitted or name in labels]
    covariates = [
        name
        for name in dict.fromkeys([*controlled, *result.covariates, *demographics])
        if name in stored_columns and name != "speaker"
    ]
    # Speaker codes are unique only within a corpus.
    keys = ["corpus", "speaker"] if len(result.corpora) > 1 else ["speaker"]
    rows = job.read_features([*keys, *labels, *covariates])
    speakers = rows.groupby(keys, dropna=False).ngroup()
    return [
        _build_table(rows, speakers, label, [c for c in covariates if c != label], controlled)
        for label in labels
        if 0 < rows[label].nunique() <= MAX_CLASSES
    ]


def _build_table(
    rows: pd.DataFrame,
    speakers: pd.Series,
    label: str,
    covariates: list[str],
    controlled: list[str],
) -> Table:
    classes = rows[label].dropna().astype(str)
    summaries = {
        name: _summarize_covariate(rows[name], classes, speakers)
        for name in covariates
        if rows[name][classes.index].notna().any()
    }
    cells = [
        [name, f"{members.nunique():,}", f"{len(members):,}"]
        + [summary.cells.get(name, MISSING) for summary in summaries.values()]
        for name, members in ((str(key), each) for key, each in speakers.groupby(classes))
    ]
    note = ""
    if summaries:
        tests = [_format_test(summary.p_value) for summary in summaries.values()]
        control = ["yes" if name in controlled else "no" for name in summaries]
        cells += [["Differs between classes", "", "", *tests], ["Controlled for", "", "", *control]]
        differing = [n for n, s in summaries.items() if s.p_value is not None and s.p_value < ALPHA]
        note = f"The classes differ in {format_series(differing)}. {_NOTE}" if differing else _NOTE
    header = [label, "Speakers", "Rows", *summaries]
    return Table(f"Participants by {label}", header, cells, note, in_latex=True)


def _format_test(p_value: float | None) -> str:
    if p_value is None:
        return MISSING
    return f"{'YES' if p_value < ALPHA else 'no'}, {format_p_value(p_value)}"


def _summarize_covariate(
    values: pd.Series, classes: pd.Series, speakers: pd.Series
) -> _CovariateSummary:
    if values.name == "age":
        # The built-in corpora store every label as text.
        numbers = pd.to_numeric(values, errors="coerce")
        values = numbers if numbers.count() == values.count() else values
    rows = pd.DataFrame({"value": values, "class": classes, "speaker": speakers}).dropna()
    is_testable = rows["class"].nunique() > 1 and rows["value"].nunique() > 1

    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        means = rows.groupby(["class", "speaker"])["value"].mean().astype(float)
        samples = {str(name): sample for name, sample in means.groupby("class")}
        cells = {
            name: format_number(sample.mean())
            + (f" ({format_number(sample.std())})" if len(sample) > 1 else "")
            for name, sample in samples.items()
        }
        is_testable = is_testable and means.nunique() > 1
        return _CovariateSummary(cells, compute_kruskal_p_value(means) if is_testable else None)

    rows["value"] = rows["value"].astype(str)
    levels = rows.groupby(["class", "value"])["speaker"].nunique()
    cells = {
        str(name): format_series(
            (f"{level} ({count})" for level, count in counts.droplevel("class").items()),
            MAX_LISTED_LEVELS,
        )
        for name, counts in levels.groupby("class")
    }
    # A speaker whose level varies within a class counts once, divided among the levels.
    rows["weight"] = 1 / rows.groupby(["class", "speaker"])["value"].transform("size")
    weights = rows.groupby(["class", "value"])["weight"].sum().unstack(fill_value=0)
    p_value = compute_chi_squared_p_value(weights.to_numpy()) if is_testable else None
    return _CovariateSummary(cells, p_value)


# `scipy.stats` has these two tests, but its import takes as long as drawing the figures.
def compute_kruskal_p_value(values: pd.Series) -> float:
    """Test `values`, indexed by `class`: H = (n - 1) SS_between / SS_total, over their ranks."""
    ranks = values.rank()
    class_means = ranks.groupby("class").transform("mean")
    statistic = (len(ranks) - 1) * class_means.var() / ranks.var()
    return float(special.chdtrc(values.index.get_level_values("class").nunique() - 1, statistic))


def compute_chi_squared_p_value(counts: np.ndarray) -> float:
    """Run Pearson's test on a contingency table, with Yates's correction if it is 2 x 2."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    deviations = np.maximum(np.abs(counts - expected) - 0.5 * (freedom == 1), 0)
    return float(special.chdtrc(freedom, (deviations**2 / expected).sum()))
