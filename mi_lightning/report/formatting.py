"""Format numbers, verdicts, names and commands. Every amount comes in nats."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from mi_lightning.estimates import format_p_value, get_nats_per_unit
from mi_lightning.results import JobResult
from mi_lightning.task_results import DEPENDENT_VERDICTS, PairEstimate

MISSING = "-"
# The verdict of pooled seeds that disagree.
MIXED_VERDICT = "mixed"
MAX_COMMAND_LINE_LENGTH = 80
VERDICT_PHRASES = {
    "dependent": "dependent",
    "none_found": "no dependence found",
    "too_few": "too few speakers to tell",
    "infinite": "infinite",
    "uncalibrated": "not tested",
    MIXED_VERDICT: "differs between seeds",
}
# A quoted word that Hydra reads as the same string without its quotes.
_REDUNDANT_QUOTES = re.compile(
    r"(?<=[=\[,])'(?!(?:true|false|null|inf|nan)')([a-z_][\w:.*-]*)'(?=[\],]|$)",
    re.ASCII | re.IGNORECASE,
)


def convert_amount(nats: float | None, units: str) -> float:
    """Convert to `units`. A missing value becomes NaN, which a plot leaves out."""
    return math.nan if nats is None else nats / get_nats_per_unit(units)


def format_amount(nats: float | None, units: str) -> str:
    """Format an amount in `units`, without the name of the unit."""
    value = convert_amount(nats, units)
    if math.isinf(value):
        return "infinite"
    return MISSING if math.isnan(value) else f"{value:z.2f}"


def format_interval(low: float | None, high: float | None, units: str) -> str:
    if low is None:
        return MISSING
    if high is None or math.isinf(high):
        return f"at least {format_amount(low, units)}"
    return f"{format_amount(low, units)} to {format_amount(high, units)}"


def is_lower_bound(estimate: PairEstimate) -> bool:
    return estimate.lower_bound or estimate.high == math.inf


def format_mi(estimate: PairEstimate, units: str) -> str:
    """Format an estimate for a sentence: "0.31 nats", "at least 0.20 nats" or "infinite"."""
    if estimate.mi is None or math.isinf(estimate.mi):
        return "unknown" if estimate.mi is None else "infinite"
    mi = format_amount(estimate.mi, units)
    if not is_lower_bound(estimate):
        return f"{mi} {units}"
    if estimate.low is None:
        return f"at least about {mi} {units}"
    return f"at least {format_amount(estimate.low, units)} {units}, estimated at {mi}"


def format_estimate_p(estimate: PairEstimate) -> str:
    """Format the p-value that decided the verdict, with "<=" if the test was at its floor."""
    if estimate.p_value is None:
        return MISSING
    if estimate.p_adjusted is None:
        return format_p_value(estimate.p_value, estimate.p_floor)
    # Holm's correction multiplies p, and so its floor, by the same factor.
    factor = estimate.p_adjusted / estimate.p_value if estimate.p_value else 1
    has_floor = estimate.p_floor is not None and estimate.p_adjusted < 1
    return format_p_value(estimate.p_adjusted, estimate.p_floor * factor if has_floor else None)


def format_p_cell(statement: str) -> str:
    """Shorten "p = 0.03" to "0.03", and "p <= 0.005" to "<= 0.005"."""
    return statement.removeprefix("p ").removeprefix("= ")


def _format_evidence(estimate: PairEstimate, verdict: str) -> str:
    # The estimator names the evidence before any correction for the number of tests.
    return estimate.evidence if estimate.evidence and verdict in DEPENDENT_VERDICTS else MISSING


def describe_evidence_column(estimates: Iterable[PairEstimate]) -> str:
    """Return the note on the Evidence column, or "" if the table has none."""
    has_column = any(_format_evidence(each, each.verdict) != MISSING for each in estimates)
    return "The evidence lies between speakers, within them, or both." if has_column else ""


def format_estimate_cells(estimate: PairEstimate, verdict: str, units: str) -> dict[str, str]:
    """Format the columns that every table of estimates shares."""
    mi = format_amount(estimate.mi, units)
    needs_qualifier = is_lower_bound(estimate) and estimate.low is None and verdict != "infinite"
    p_column = "p" if estimate.p_adjusted is None else "Corrected p"
    return {
        "MI": f"at least {mi}" if needs_qualifier else mi,
        "95% interval": format_interval(estimate.low, estimate.high, units),
        p_column: format_p_cell(format_estimate_p(estimate)),
        "Verdict": VERDICT_PHRASES[verdict],
        "Evidence": _format_evidence(estimate, verdict),
    }


def format_verdict_counts(
    verdicts: Sequence[str], noun: str, phrases: Mapping[str, str] = VERDICT_PHRASES
) -> str:
    """Count the verdicts, as in "dependent in 3 of 8 conditions; ..."."""
    counts = Counter(verdicts).most_common()
    if len(counts) == 1:
        return phrases[verdicts[0]] + (f" in every {noun}" if len(verdicts) > 1 else "")
    return "; ".join(
        f"{phrases[verdict]} in {count} of {format_count(len(verdicts), noun)}"
        for verdict, count in counts
    )


def format_number(value: float) -> str:
    """Format a feature's or a covariate's value, with at least three significant digits."""
    if math.isnan(value):
        return MISSING
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_percent(fraction: float | None) -> str:
    return MISSING if fraction is None else f"{fraction:z.0%}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_range(counts: Iterable[int | None]) -> str:
    """Format one count, or the extremes of several."""
    known = sorted({count for count in counts if count is not None})
    if len(known) < 2:
        return f"{known[0]:,}" if known else MISSING
    return f"{known[0]:,} to {known[-1]:,}"


def format_series(items: Iterable[str], max_count: int = 8, conjunction: str = "and") -> str:
    """Join items as in "a, b and c", replacing those beyond `max_count` with their number."""
    names = list(items)
    if len(names) > max_count + 1:
        names = [*names[:max_count], f"{len(names) - max_count:,} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_clause(sentence: str) -> str:
    """Drop the period and the initial capital, unless an acronym or an eponym starts `sentence`."""
    clause = sentence.removesuffix(".")
    return clause if re.match(r"[A-Z]{2}|\w+'s ", clause) else clause[0].lower() + clause[1:]


def format_variable(result: JobResult, name: str) -> str:
    """Name a variable within a sentence."""
    variable = result.variables.get(name)
    if variable is not None and variable.layer is not None:
        return f"layer {variable.layer}"
    if variable is not None and variable.tokens:
        return f"the tokens {name}"
    if variable is not None and variable.categorical and variable.columns:
        noun = "label" if len(variable.columns) == 1 else "labels"
        return f"the {noun} {format_series(variable.columns)}"
    return name


def format_command(command: str) -> str:
    """Return an equivalent shell command without redundant quotes, wrapped between arguments."""
    try:
        arguments = shlex.split(command)
    except ValueError:
        return command
    lines = [""]
    for argument in map(_quote_argument, arguments):
        if lines[-1] and len(lines[-1]) + len(argument) + len("  \\") > MAX_COMMAND_LINE_LENGTH:
            lines.append(f"    {argument}")
        else:
            lines[-1] += f" {argument}" if lines[-1] else argument
    return " \\\n".join(lines)


def _quote_argument(argument: str) -> str:
    # Inside a double-quoted Hydra value, single quotes are part of the text.
    if '"' not in argument and "\\" not in argument:
        argument = _REDUNDANT_QUOTES.sub(r"\1", argument)
    if "'" in argument and not set(argument) & set('"$`\\!'):
        return f'"{argument}"'
    return shlex.quote(argument)
