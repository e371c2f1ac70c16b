"""What two predictors tell about one target: alone, together, and beyond each other."""

import math
from dataclasses import dataclass, replace
from typing import Any, override

import pandas as pd

from mi_lightning.errors import InputError
from mi_lightning.estimates import Result
from mi_lightning.estimators.analyses.contrasts import (
    Comparison,
    Contrast,
    Terms,
    combine_estimates,
    count_freedom,
    has_uncertainty,
)
from mi_lightning.estimators.analyses.inputs import (
    convert_arguments,
    intersect_complete_rows,
    select_input,
)
from mi_lightning.estimators.base import Estimator, EstimatorInput
from mi_lightning.estimators.calibrated.estimator import CalibratedEstimator
from mi_lightning.estimators.multiple_testing import DEFAULT_PERMUTATIONS
from mi_lightning.estimators.roles import MAX_VALUES
from mi_lightning.estimators.variables import encode_classes, is_categorical

# With fewer rows for each combination of two labels, their indicators are joined instead.
MIN_ROWS_PER_JOINT_CLASS = 10
JOINT_REPLACED_NOTE = (
    "The joint fit found less than one of its parts, so that part's value is reported for it."
)


@dataclass(frozen=True, repr=False)
class PredictorComparison(Comparison):
    """The information of predictors a and b about a target t, on the same rows, in nats.

    Each `Contrast` is a float with `low`, `high`, `standard_error` and `p_value`. Its interval is
    paired by speaker. It is None if an estimate in it is infinite.

    Attributes:
        a, b, joint: The estimates of I(a; t), I(b; t) and I(a, b; t). `joint.mi` is never below
            either of the others.
        difference: I(a; t) - I(b; t). `low`, `high` and `p_value` belong to it.
        a_given_b, b_given_a: I(a; t | b) = I(a, b; t) - I(b; t), and the reverse.
        interaction: I(a, b; t) - I(a; t) - I(b; t) (McGill 1954, doi:10.1007/BF02289159). It is
            negative where redundancy outweighs synergy.
        share: `a.mi / (a.mi + b.mi)`. None unless at least one of them shows dependence.
    """

    a: Result
    b: Result
    joint: Result
    difference: Contrast | None = None
    a_given_b: Contrast | None = None
    b_given_a: Contrast | None = None
    interaction: Contrast | None = None
    share: float | None = None

    @override
    def list_values(self) -> list[tuple[Any, Result | Contrast | None]]:
        return [(name, value) for name, value in vars(self).items() if name != "share"]


def compare_predictors(
    a: Any,
    b: Any,
    target: Any,
    *,
    groups: Any = None,
    given: Any = None,
    covariates: Any = None,
    items: Any = None,
    sequences: Any = None,
    seed: int = 0,
    permutations: int = DEFAULT_PERMUTATIONS,
) -> PredictorComparison:
    """Compare what two feature sets, or two checkpoints of a model, tell about a target.

    The arguments are as in `estimate`. Only rows that are complete in all of them are used.

    Example:
        >>> import numpy as np
        >>> a, b, noise = np.random.default_rng(0).standard_normal((3, 1000))
        >>> compare_predictors(a, b, 2 * a + b + noise).b_given_a.low > 0
        True
    """
    design = {"groups": groups, "given": given, "covariates": covariates, "items": items}
    frames = convert_arguments(a=a, b=b, target=target, **design, sequences=sequences)
    x, other_x, y = map(frames.pop, ("a", "b", "target"))
    estimator = CalibratedEstimator(seed=seed, permutations=permutations)
    return compare_estimates(estimator, select_input(frames | {"x": x, "y": y}), other_x)


def compare_estimates(
    estimator: Estimator, data: EstimatorInput, other_x: Any
) -> PredictorComparison:
    """Compare what `data.x` and `other_x` each tell about `data.y`, on the rows that have both."""
    frames = list(convert_arguments(a=data.x, b=other_x).values())
    if not (is_complete := pd.Series(intersect_complete_rows(frames))).all():
        frames = [frame.where(is_complete, axis=0) for frame in frames]
    a, b = (estimator.estimate_mi(replace(data, x=x)) for x in frames)
    both = _join_predictors([_apply_coding(frames[0], a), _apply_coding(frames[1], b)])
    fitted_joint = estimator.estimate_mi(replace(data, x=both))
    joint = _bound_joint(fitted_joint, [a, b])
    if not math.isfinite(total := float(a) + float(b)):
        return PredictorComparison(a, b, joint)

    def build_contrast(terms: Terms, minimum: float = -math.inf) -> Contrast | None:
        value = sum(sign * float(result) for sign, result in terms)
        if not has_uncertainty([result for _, result in terms]):
            return Contrast(value) if math.isfinite(value) else None
        interval = combine_estimates(terms)
        if terms[0][1] is joint:
            # The truth is at least the larger part, so the interval also reaches up from there.
            interval = replace(interval, above=interval.above + float(joint) - float(fitted_joint))
        return Contrast.from_interval(value, interval, count_freedom(a.uncertainty), minimum)

    has_share = "dependent" in (a.verdict, b.verdict) and total > 0
    return PredictorComparison(
        a,
        b,
        joint,
        difference=build_contrast([(1, a), (-1, b)]),
        a_given_b=build_contrast([(1, joint), (-1, b)], minimum=0),
        b_given_a=build_contrast([(1, joint), (-1, a)], minimum=0),
        interaction=build_contrast([(1, joint), (-1, a), (-1, b)]),
        share=float(a) / total if has_share else None,
    )


def _bound_joint(joint: Result, parts: list[Result]) -> Result:
    """Impose I(a, b; t) >= max(I(a; t), I(b; t)), which the error of a wider fit can violate."""
    if any(each.lower_bound for each in parts):
        # What a part's model misses, such as its other codebooks, the joint model may miss too.
        joint = replace(joint, lower_bound=True, high=None if joint.high is None else math.inf)
    best = max(parts, key=float)
    if not float(best) > float(joint):
        return joint
    limits = {
        name: max(values)
        for name in ("low", "high")
        if None not in (values := [getattr(each, name) for each in (joint, best)])
    }
    if joint.p_value is not None and best.p_value is not None:
        # Dependence on a part implies it on both. Bonferroni's correction allows for three tests.
        limits["p_value"] = min(joint.p_value, 3 * best.p_value)
    return replace(
        joint,
        mi=best.mi,
        **limits,
        explained=best.explained,
        normalized_mi=best.normalized_mi,
        verdict="uncalibrated",  # `Result` decides it again.
        notes=[*joint.notes, JOINT_REPLACED_NOTE],
    )


def _apply_coding(frame: pd.DataFrame, result: Result) -> pd.DataFrame:
    """Return a predictor as `result` read it: as one categorical column, or as floats.

    Joined as they are, two integer columns would pass for a stack of codebooks, of which the
    estimator reports only the best. A real stack is represented by its best codebook.
    """
    best = max(result.codebooks, key=lambda name: result.codebooks[name]["mi"] or 0, default=None)
    if best in frame.columns:
        return _convert_to_label(frame[[best]])
    # Without dependence, `codings` reflects no fit.
    coding = result.codings.get(frame.columns[0]) if result.verdict == "dependent" else None
    is_binary = frame.shape[1] == 1 and frame.iloc[:, 0].nunique() == 2
    if coding == "unordered" or is_binary or any(map(is_categorical, frame.dtypes)):
        return _convert_to_label(frame)
    return frame.astype(float)


def _convert_to_label(frame: pd.DataFrame) -> pd.DataFrame:
    codes, names = encode_classes(frame)
    label = pd.Categorical.from_codes(codes, pd.RangeIndex(len(names)))
    return pd.DataFrame({"+".join(frame.columns): label})


def _join_predictors(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Join two labels into one if the rows allow, and otherwise turn each into indicators."""
    if not set(frames[0]).isdisjoint(frames[1]):
        frames = [frame.add_prefix(f"{name}.") for name, frame in zip("ab", frames, strict=True)]
    both = pd.concat(frames, axis=1)
    labels = both.select_dtypes("category")
    if labels.empty:
        return both
    indicator_count = int(labels.nunique().sum())
    is_too_large = len(both) * indicator_count > MAX_VALUES
    if labels.shape == both.shape:
        label = _convert_to_label(both)
        if is_too_large or len(both) >= MIN_ROWS_PER_JOINT_CLASS * label.iloc[:, 0].nunique():
            return label
    if is_too_large:
        raise InputError(
            f"The label {labels.columns[0]} has {indicator_count:,} classes, whose indicators "
            f"would exceed {MAX_VALUES:,} values beside the other predictor. Pass a random "
            f"{MAX_VALUES // indicator_count:,} of the rows."
        )
    return pd.get_dummies(both, dtype=float).mask(both.isna().any(axis=1), axis=0)
