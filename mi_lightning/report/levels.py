"""The methods sentences that say what a row is: an utterance, a segment or a frame."""

from collections.abc import Iterator

from mi_lightning.report.references import Sentence
from mi_lightning.results import JobResult

_STATISTICS = {"mean": "their mean", "mean_std": "their mean and standard deviation"}


def get_row_noun(result: JobResult) -> str:
    return "row" if result.level == "utterance" else result.level


def describe_rows(result: JobResult) -> Iterator[Sentence]:
    """Describe the segments or the frames, and how they were sampled."""
    if result.level == "frame":
        yield Sentence(f"Each row was one frame, at {result.frame_rate:g} frames per second.")
        if result.tier:
            yield Sentence(
                f"Only frames inside a labeled interval of the {result.tier} tier were used, and "
                "each took the labels at its center."
            )
    elif result.tier:
        yield Sentence(f"Each row was one labeled interval of the {result.tier} tier.")
    else:
        yield Sentence("Each row was one listed segment of a recording.")
    if result.samples and any(corpus.subsampled for corpus in result.corpora):
        yield Sentence(
            f"At most {result.samples:,} {result.level}s of each corpus were drawn, at random "
            "without replacement, and in equal numbers from each speaker who had enough."
        )
    for label, classes in result.merged_classes.items():
        yield Sentence(f"The {len(classes):,} rare classes of {label} were merged into one.")


def describe_tracks(result: JobResult) -> Iterator[Sentence]:
    """Describe how acoustic tracks became the values of a segment or a frame."""
    if result.level == "frame":
        yield Sentence("Its tracks were interpolated linearly at the center of each frame.")
    else:
        yield Sentence(
            "Its tracks were summarized over the frames centered in each segment, and interpolated "
            "linearly for values at the midpoint."
        )
    if "formant" in result.extractors:
        exception = ", except at a midpoint" * (result.level == "segment")
        yield Sentence(f"Formants counted only in voiced frames{exception}.")


def describe_layer_pooling(result: JobResult) -> str:
    """Return the predicate of "Layers of the model"."""
    if result.level == "frame":
        return "were taken at the model's frame nearest in time"
    if result.level == "utterance" and result.pooling == "mean":
        return "were averaged over time"
    return f"were summarized by {_STATISTICS[result.pooling]} over each {result.level}"
