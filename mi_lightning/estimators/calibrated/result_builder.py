"""The `Result` of an estimate, from the fits of its strata."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from mi_lightning.estimates import ALPHA, Evidence, FeatureContribution, Result, StratumEstimate
from mi_lightning.estimators.calibrated.aggregation import MIN_INTERVAL_UNITS, StratifiedFit
from mi_lightning.estimators.calibrated.contingency import compute_conditional_entropy
from mi_lightning.estimators.calibrated.contributions import find_copies, merge_contributions
from mi_lightning.estimators.validation import ValidatedInput, format_names
from mi_lightning.estimators.variables import Variable


def _summarize_fit(fit: StratifiedFit, p_value: float) -> dict[str, Any]:
    """Return the attributes of `Result` that the strata determine together."""
    interval = fit.average_estimates([each.estimate for each in fit.fits])
    entropy = float(fit.weights @ [each.entropy for each in fit.fits])
    mi, low, high = min(max(interval.value, 0.0), entropy), None, None
    is_lower_bound = any(
        each.is_lower_bound and (p_value < ALPHA or each.component_counts) for each in fit.fits
    )
    limits = {
        kind: fit.weights @ [each.detection_limits.get(kind, 0.0) for each in fit.fits]
        for kind in dict.fromkeys(kind for each in fit.fits for kind in each.detection_limits)
    }
    tested = (
        ["linear"]
        if any(each.model != "contingency table" for each in fit.fits)
        else ["categorical"]
    )
    if fit.has_interval:
        low = max(min(interval.value, entropy) - interval.below, 0.0) if p_value < ALPHA else 0.0
        if p_value < ALPHA:
            # The probe's held-out likelihood is a lower bound that assumes no model.
            low = float(np.clip(fit.weights @ [each.probe_low for each in fit.fits], low, mi))
        bound = fit.weights @ [each.probe.probe_bound or 0.0 for each in fit.fits]
        high = np.inf if is_lower_bound else min(max(mi + interval.above, float(bound)), entropy)
        # Under the null, `high` bounds only the kinds of dependence that would have shown.
        tested += [kind for kind, limit in limits.items() if p_value < ALPHA or limit <= high]
    return {
        "mi": mi,
        "low": low,
        "high": high,
        "p_value": p_value,
        "standard_error": interval.standard_error,
        "lower_bound": is_lower_bound,
        "tested": tested,
        "entropy": entropy if np.isfinite(entropy) else None,
    }


def build_result(
    x: Variable,
    y: Variable,
    valid: ValidatedInput,
    fit: StratifiedFit,
    p_value: float,
    floor: float,
) -> Result:
    values, notes = _summarize_fit(fit, p_value), valid.notes + _describe_limits(valid, fit)
    copies = find_copies(x, y)
    infinite: dict[str, Any] = dict.fromkeys(["mi", "low", "high"], np.inf) if copies else {}
    strata = {}
    for index, stratum in enumerate(valid.strata):
        own = StratifiedFit([fit.fits[index]], [stratum.rows])
        own_p_value = p_value if len(valid.strata) == 1 else own.combine_p_values()
        strata[stratum.name] = _build_stratum_estimate(
            _summarize_fit(own, own_p_value) | infinite, stratum.rows, valid
        )
    strata |= {
        name: _build_stratum_estimate({"verdict": "too_few"}, rows, valid)
        for name, rows in valid.unused.items()
    }

    found = [
        (weight, each)
        for weight, each in zip(fit.weights, fit.fits, strict=True)
        if each.p_value < ALPHA and p_value < ALPHA
    ]
    weighted = [
        replace(c, nats=float(weight * c.nats))
        for weight, each in found
        for c in each.contributions
        if c.nats > 0
    ]
    contributions = copies or merge_contributions(
        weighted, by_x=not x.is_label, by_y=not y.is_label
    )
    if copies:
        notes.append(f"Copies: {format_names([f'{each.y[0]} of {each.x[0]}' for each in copies])}.")
    elif p_value < ALPHA and values["low"] == 0:
        notes.append("The test finds dependence, but its size cannot be told from 0.")
    levels: set[Evidence] = {
        each.evidence for _, each in found if each.evidence and valid.unit is valid.speaker
    }
    if (
        found
        and valid.speaker is not None
        and valid.unit is not valid.speaker
        and not (x.is_label or y.is_label)
    ):
        levels = {"within"}
    null_count = min(len(each.null_values) for each in fit.fits)
    return Result(
        **values | infinite,
        **_count_rows(valid.rows, valid),
        **_average_probes(fit),
        p_floor=floor,
        evidence=(levels.pop() if len(levels) == 1 else "both") if levels else None,
        dependence_model=", ".join(dict.fromkeys(each.model for each in fit.fits if each.model))
        or None,
        items=None if valid.item is None else len(np.unique(valid.item[valid.rows])),
        covariates=list(valid.covariates),
        dropped=valid.dropped,
        dropped_by_class=valid.dropped_by_class,
        population=valid.population,
        explained=values["mi"] / values["entropy"] if values["entropy"] else None,
        normalized_mi=_normalize_mi(values["mi"], y, valid, fit)
        if x.is_label and y.is_label
        else None,
        null_distribution=(
            fit.weights @ np.array([each.null_values[:null_count] for each in fit.fits])
        ).tolist(),
        strata=strata,
        carriers=[
            FeatureContribution(x=list(c.x), y=list(c.y), nats=c.nats, kind=c.kind)
            for c in contributions
        ],
        notes=notes,
        uncertainty=fit,
    )


def summarize_result(result: Result) -> StratumEstimate:
    return StratumEstimate(
        mi=result.mi,
        low=result.low,
        high=result.high,
        p_value=result.p_value,
        verdict=result.verdict,
        rows=result.rows,
        speakers=result.speakers,
    )


def _build_stratum_estimate(
    values: dict[str, Any], rows: np.ndarray, valid: ValidatedInput
) -> StratumEstimate:
    return summarize_result(Result(**values, **_count_rows(rows, valid)))


def _normalize_mi(
    mi: float, y: Variable, valid: ValidatedInput, fit: StratifiedFit
) -> float | None:
    entropies = [compute_conditional_entropy(y.values[s.rows], s.substratum) for s in valid.strata]
    return float(mi / entropy) if (entropy := fit.weights @ entropies) else None


def _count_rows(rows: np.ndarray, valid: ValidatedInput) -> dict[str, Any]:
    speakers = rows if valid.speaker is None else np.unique(valid.speaker[rows])
    return {"rows": len(rows), "speakers": len(speakers)}


def _average_probes(fit: StratifiedFit) -> dict[str, Any]:
    """Average each score over the strata that have it. One with a constant variable has none."""
    probes, averages = [asdict(each.probe) for each in fit.fits], {}
    for name in probes[0]:
        scores = np.array([probe[name] for probe in probes], float)
        if (known := ~np.isnan(scores)).any():
            total = 1.0 if name == "probe_bound" else fit.weights[known].sum()
            averages[name] = float(fit.weights[known] @ scores[known] / total)
    return averages


def _describe_limits(valid: ValidatedInput, fit: StratifiedFit) -> list[str]:
    notes, named = [], list(zip((each.name for each in valid.strata), fit.fits, strict=True))
    if any(each.is_segmented for each in fit.fits):
        notes.append(
            "Consecutive rows resemble each other, so segments of them were taken as the "
            "independent units. If you know the recordings or visits, pass `sequences`."
        )
    has_few_items = valid.item is not None and len(np.unique(valid.item)) < MIN_INTERVAL_UNITS
    if not fit.has_interval:
        units, remedy = "independent units", "dependence within these speakers, use given=speaker"
        if has_few_items:
            units, remedy = "items", "these items only, pass them as `given` instead"
        notes.append(
            f"An interval needs {MIN_INTERVAL_UNITS} {units} and there are {fit.unit_count}, so "
            f"mi is rough. To ask about {remedy}."
        )
    elif small := [name for name, each in named if each.unit_count < MIN_INTERVAL_UNITS]:
        notes.append(
            f"Strata with too few speakers{'' if valid.item is None else ' or items'} for an "
            f"interval of their own: {format_names(small)}."
        )
    for title in "xy":
        if counts := [
            each.component_counts[title] for each in fit.fits if title in each.component_counts
        ]:
            notes.append(
                f"{title} has too many columns for these rows, so it was reduced to {max(counts)} "
                "components, and mi is a lower bound."
            )
    constant = [name for name, each in named if each.entropy == 0]
    if constant and constant != ["all"]:
        notes.append(f"The label never varies within these strata: {format_names(constant)}.")
    return notes
