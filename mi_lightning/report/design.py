"""What a job's estimates were conditioned on, for the headline and the methods paragraph."""

from collections.abc import Iterator

from mi_lightning.migrations import FORMAT_1_ESTIMATOR
from mi_lightning.report.formatting import format_series
from mi_lightning.report.runs import Run
from mi_lightning.report.subsets import qualify_statements
from mi_lightning.results import CALIBRATED_ESTIMATOR, JobResult
from mi_lightning.task_results import RankResult


def is_calibrated(result: JobResult) -> bool:
    """Return whether the built-in calibrated estimator, of any release, gave the estimates."""
    return result.estimator in (CALIBRATED_ESTIMATOR, FORMAT_1_ESTIMATOR)


def has_inference(result: JobResult) -> bool:
    """Return whether the job estimated anything from its rows, so that its design matters."""
    return bool(result.task_result.estimates) or isinstance(result.task_result, RankResult)


def list_covariates(result: JobResult) -> list[str]:
    """List the covariates that the estimator reports as used. A plug-in may ignore them."""
    estimates = result.task_result.estimates
    names = [name for each in estimates or [result.task_result] for name in each.covariates]
    return list(dict.fromkeys(names))


def list_strata_columns(result: JobResult) -> list[str]:
    """List the columns of `given` that divided the sample into strata."""
    stratum_count = max((len(each.strata) for each in result.task_result.estimates), default=0)
    is_default_with_one_corpus = result.given == ["corpus"] and len(result.corpora) == 1
    if stratum_count < 2 and (is_default_with_one_corpus or not is_calibrated(result)):
        return []
    covariates = list_covariates(result)
    return [name for name in result.given if name not in covariates]


def describe_design(run: Run) -> list[str]:
    """State what was controlled for, and any restriction of the population, a line each."""
    lines = ((line, job) for job in run.jobs for line in _describe_job_design(job.result))
    return list(qualify_statements(lines, run))


def _describe_job_design(result: JobResult) -> Iterator[str]:
    if not has_inference(result):
        return
    strata, covariates = list_strata_columns(result), list_covariates(result)
    if strata:
        yield f"Estimated within each {format_series(strata)}."
    if covariates:
        yield f"Controlled for {', '.join(covariates)}."
    if not strata and not covariates and is_calibrated(result):
        yield "No covariate was controlled for."
    if result.item and "too_few" in result.task_result.list_verdicts():
        yield f"The items ({result.item}) may be too few, rather than the speakers."
    populations = (each.population for each in result.task_result.estimates if each.population)
    for population in dict.fromkeys(populations):
        yield f"The result is about {population}."
