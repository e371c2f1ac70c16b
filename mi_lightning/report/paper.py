"""The values that the paper reports. They are shown beside results on the built-in corpora."""

from dataclasses import dataclass

from mi_lightning.results import JobResult
from mi_lightning.task_results import EstimateResult

TITLE = (
    "Quantifying Dimensional Independence in Speech: An Information-Theoretic Framework "
    "for Disentangled Representation Learning"
)


@dataclass(frozen=True)
class PaperEstimates:
    """Means in nats over the paper's eight corpus combinations, and the deviation of `final`."""

    mine: float
    club: float
    delta: float
    ksg: float
    final: float
    final_deviation: float


_ESTIMATES_BY_PAIR = {
    "emotion_linguistic": PaperEstimates(0.00, 0.14, 0.14, 0.25, 0.12, 0.05),
    "emotion_pathology": PaperEstimates(0.00, 0.07, 0.07, 0.26, 0.10, 0.06),
    "linguistic_pathology": PaperEstimates(0.00, 0.10, 0.10, 0.21, 0.10, 0.05),
    "source_filter": PaperEstimates(0.24, 0.59, 0.35, 0.60, 0.47, 0.38),
}
_SOURCE_SHARE_BY_TARGET = {"emotional": 0.80, "linguistic": 0.40, "pathological": 0.42}


def get_paper_estimates(result: JobResult) -> PaperEstimates | None:
    if result.own_data or not isinstance(result.task_result, EstimateResult):
        return None
    return _ESTIMATES_BY_PAIR.get(result.task_result.pair)


def get_paper_source_share(result: JobResult, target: str) -> float | None:
    if result.own_data or result.protocol != "paper":
        return None
    return _SOURCE_SHARE_BY_TARGET.get(target)
