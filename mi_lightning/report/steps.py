"""The sentences of the methods paragraph that every task shares, for one job."""

from collections.abc import Iterator

from mi_lightning.migrations import FORMAT_1_ESTIMATOR
from mi_lightning.report import paper, references
from mi_lightning.report.design import (
    has_inference,
    is_calibrated,
    list_covariates,
    list_strata_columns,
)
from mi_lightning.report.formatting import format_range, format_series
from mi_lightning.report.levels import describe_layer_pooling, describe_rows, describe_tracks
from mi_lightning.report.references import Sentence, cite_sources
from mi_lightning.results import JobResult
from mi_lightning.task_results import JsonObject

# What each built-in extractor computes, by the library that it calls.
_PRAAT_MEASURES = {
    "pitch": "pitch",
    "voice": "voice quality",
    "formant": "formants",
    "cpps": "cepstral peak prominence",
    "pauses": "articulation rate",
}
_LIBROSA_EXTRACTORS = frozenset({"spectral"})
_OPENSMILE_SETS = {"gemaps": "GeMAPS", "egemaps": "eGeMAPS v02"}
_NUMPY_EXTRACTORS = frozenset({"energy"})
_NEIGHBOR_MODEL = "nearest neighbors"


def describe_sampling(result: JobResult) -> Iterator[Sentence]:
    if result.synthetic:
        yield Sentence("The voices were synthetic.")
    if result.where:
        conditions = format_series(
            f"{name} was {format_series(values, len(values), 'or')}"
            for name, values in result.where.items()
        )
        yield Sentence(f"Only rows whose {conditions} were used.")
    if any(corpus.segmented for corpus in result.corpora):
        yield Sentence("Long recordings were cut into utterances at pauses.")
    if result.level != "utterance":
        yield from describe_rows(result)
    elif result.samples and any(corpus.subsampled for corpus in result.corpora):
        yield Sentence(
            f"At most {result.samples:,} rows of each corpus were drawn, without replacement and "
            "balanced over speakers and conditions."
        )
    if result.skipped:
        yield Sentence("Files and rows that could not be analyzed were excluded.")


def describe_features(result: JobResult) -> Iterator[Sentence]:
    extractors, analysis = set(result.extractors), result.analysis
    if analysis:
        resampling = (
            f"was resampled to {analysis['rate']:,} Hz, limited to {analysis['bandwidth']:,.0f} Hz"
        )
        if result.level == "utterance":
            summary = "trimmed, and summarized in one row of features"
            yield Sentence(f"Each utterance {resampling}, {summary}.")
        else:
            yield Sentence(f"Each recording {resampling}, and analyzed once, every 10 ms.")
            yield from describe_tracks(result)
        if result.source_format > 1:
            yield Sentence(
                "Where they were detected, mains hum was subtracted as sinusoids at multiples of "
                "50 or 60 Hz, rumble under 30 Hz was removed, and clicks and impacts before and "
                "after the speech were set to zero."
            )
    if analysis and (praat_extractors := [name for name in _PRAAT_MEASURES if name in extractors]):
        measures = format_series(_PRAAT_MEASURES[name] for name in praat_extractors)
        if result.source_format == 1:
            template = "the algorithms of Praat ({}), partly reimplemented and partly called "
        else:
            template = f"Praat {analysis['praat_version']} ({{}}), called "
        yield cite_sources(
            f"Features of {measures} were measured with {template}through Parselmouth ({{}}).",
            references.PRAAT,
            references.PARSELMOUTH,
        )
        yield Sentence(
            f"Pitch was tracked between {analysis['pitch_floor']:g} and "
            f"{analysis['pitch_ceiling']:g} Hz by {analysis['pitch_method']}."
        )
        yield from _describe_praat_parameters(extractors, analysis)
        overrides = result.settings.get("features", {})
        if overrides.get("speakers") or overrides.get("corpora"):
            yield Sentence("Some speakers or corpora had their own values of these parameters.")
    if extractors & _LIBROSA_EXTRACTORS:
        yield cite_sources("Spectral features were computed with librosa ({}).", references.LIBROSA)
    if extractors & _OPENSMILE_SETS.keys():
        names = format_series(name for key, name in _OPENSMILE_SETS.items() if key in extractors)
        template = f"The {names} features ({{}}) were computed with openSMILE ({{}})."
        yield cite_sources(template, references.GEMAPS, references.OPENSMILE)
    if "egemaps" in extractors:
        yield Sentence("A functional without any frames to summarize was treated as missing.")
    described = {*_PRAAT_MEASURES, *_LIBROSA_EXTRACTORS, *_OPENSMILE_SETS, *_NUMPY_EXTRACTORS}
    for name in sorted(extractors - described):
        yield Sentence(f"The extractor {name} computed its own features.")
    if result.model:
        revision = f" (revision {result.model_revision})" if result.model_revision else ""
        yield Sentence(f"Layers of {result.model}{revision} {describe_layer_pooling(result)}.")


def describe_estimator(result: JobResult) -> Iterator[Sentence]:
    estimates = result.task_result.estimates
    if not has_inference(result):
        return
    if result.protocol == "paper":
        yield Sentence(f"Mutual information (MI) was estimated as in “{paper.TITLE}”.")
        if any(estimate.joined_by_position for estimate in estimates):
            yield Sentence("Rows of different corpora were shuffled and joined by position.")
        return
    if is_calibrated(result):
        yield from _describe_calibrated_estimator(result)
    else:
        has_interval = any(estimate.low is not None for estimate in estimates)
        has_test = any(estimate.p_value is not None for estimate in estimates)
        missing = ["confidence interval"] * (not has_interval) + ["test"] * (not has_test)
        caveat = f", which gave no {' and no '.join(missing)}" if missing else ""
        yield Sentence(f"Mutual information (MI) was estimated with {result.estimator}{caveat}.")
    if strata := list_strata_columns(result):
        yield Sentence(f"Estimates were made within each {format_series(strata)} and averaged.")
    if covariates := list_covariates(result):
        names = format_series(covariates, len(covariates))
        yield Sentence(f"The MI was conditioned on {names}.")
        if is_calibrated(result):
            yield Sentence(
                "Covariates were regressed out of both variables, any numeric one through a "
                "natural cubic spline."
            )
    codings = {name: coding for each in estimates for name, coding in each.codings.items()}
    for name, coding in codings.items():
        yield Sentence(f"The integers of {name} were treated as {coding}.")
    if any(estimate.codebooks for estimate in estimates):
        yield Sentence("Each codebook was estimated alone, and the best bounds their joint MI.")
    if any(estimate.dropped for estimate in estimates):
        yield Sentence("Rows with a missing value were left out of the estimates that needed it.")
    if any(estimate.lower_bound for estimate in estimates):
        subject = (
            "The estimate is a lower bound"
            if len(estimates) == 1
            else "Some estimates are lower bounds"
        )
        yield Sentence(f"{subject}.")


def list_used_libraries(result: JobResult) -> list[str]:
    """List the distributions that computed the result, under their keys in `result.versions`."""
    extractors = set(result.extractors)
    has_networks = any(estimate.final is not None for estimate in result.task_result.estimates)
    is_used = {
        "praat-parselmouth": bool(extractors & _PRAAT_MEASURES.keys()),
        "librosa": bool(extractors & _LIBROSA_EXTRACTORS),
        "opensmile": bool(extractors & _OPENSMILE_SETS.keys()),
        "transformers": result.model is not None,
        "torch": has_networks or result.model is not None,
        "pytorch-lightning": has_networks,
    }
    return ["mi-lightning", "python", "numpy", "scipy", *(n for n in is_used if is_used[n])]


def _describe_praat_parameters(extractors: set[str], analysis: JsonObject) -> Iterator[Sentence]:
    by_corpus = analysis.get("formant_ceilings", {})
    if ceilings := [round(each) for speakers in by_corpus.values() for each in speakers.values()]:
        yield Sentence(
            f"Burg's method sought up to {analysis['formant_count']:g} formants under a ceiling "
            f"of {format_range(ceilings)} Hz, chosen for each speaker from the audio alone, by "
            "the smoothness of the tracks of F1 to F3 and the vocal tract length that F3 implies."
        )
    elif "formant" in extractors:
        yield Sentence(
            f"Burg's method sought {analysis['formant_count']:g} formants under "
            f"{analysis['formant_ceiling']:,.0f} Hz."
        )
    if "cpps" in extractors:
        yield Sentence(
            "The smoothed cepstral peak prominence (CPPS) was averaged over all frames, with "
            "smoothing over 10 ms and 1 ms of quefrency, a robust straight trend line, and a peak "
            "search from 60 to 330 Hz that was widened for voices beyond it."
        )
    if "pauses" in extractors:
        yield Sentence(
            "A pause was 0.25 s or more within an utterance that lay 25 dB under its loudest "
            "frames, or was unvoiced and at the level of the noise."
        )


def _describe_calibrated_estimator(result: JobResult) -> Iterator[Sentence]:
    estimates = result.task_result.estimates
    is_speaker_unit = "speaker" not in result.given and not _has_speaker_label(result)
    if result.estimator == FORMAT_1_ESTIMATOR:
        yield cite_sources(
            "Mutual information (MI) was estimated with the calibrated estimator of mi-lightning "
            "1.0.0, which starts from a Gaussian copula ({}) and adds the nonlinear dependence "
            "that nearest neighbors ({}) find along a few projections.",
            references.GAUSSIAN_COPULA,
            references.KSG,
        )
        yield Sentence("Dependence was tested by permutation.")
    elif estimates:
        yield from _describe_models(result)
        if kinds := dict.fromkeys(kind for estimate in estimates for kind in estimate.tested):
            source = references.PERMUTATION_INFERENCE
            yield Sentence(
                f"The p-value combined randomization tests of {format_series(kinds)} dependence "
                f"({source.citation}) by weighted Bonferroni correction.",
                (source,),
            )
        if is_speaker_unit and any(each.speakers < each.rows for each in estimates):
            # With covariates, the speakers are no longer exchangeable.
            surrogates = (
                "flipped the sign of each speaker's rows"
                if list_covariates(result)
                else "permuted the speakers' means and flipped the sign of each speaker's residuals"
            )
            yield Sentence(f"The surrogate data {surrogates}.")
    counts = [estimate.permutations or result.permutations for estimate in estimates]
    if any(counts):
        # Strata and codings each get more, so that one of them can be significant alone.
        is_scaled = result.estimator != FORMAT_1_ESTIMATOR and any(
            len(each.strata) > 1 or each.codings or each.codebooks for each in estimates
        )
        qualifier = "at least " * is_scaled
        yield Sentence(f"Each test used {qualifier}{format_range(counts)} permutations.")
    if any(estimate.low is not None for estimate in estimates):
        template = "The 95% confidence intervals came from a cluster jackknife ({})."
        yield cite_sources(template, references.CLUSTER_JACKKNIFE)
    if is_speaker_unit:
        yield Sentence("The speaker was the unit of inference.")
    if result.item:
        yield Sentence(f"Items ({result.item}) were a random factor crossed with the speakers.")
    if result.sequence:
        yield Sentence(f"Rows of one {result.sequence} were treated as a dependent sequence.")
        if any("speaker" in each.columns for each in result.variables.values()):
            yield Sentence(f"For speaker information, each {result.sequence} was held out whole.")


def _describe_models(result: JobResult) -> Iterator[Sentence]:
    estimates, variables = result.task_result.estimates, result.variables
    yield Sentence(
        "Mutual information (MI) was estimated with the calibrated estimator of mi-lightning, "
        "which removes bias by a cluster jackknife and by subtracting the estimate on surrogate "
        "data."
    )
    label_counts = {variables[e.x].categorical + variables[e.y].categorical for e in estimates}
    if 0 in label_counts:
        yield cite_sources(
            "Two numeric variables were modeled as Gaussian in the normal scores of their ranks "
            "({}), or in their raw values where those fitted better.",
            references.GAUSSIAN_COPULA,
        )
    if 1 in label_counts:
        yield Sentence("A label and a numeric variable were modeled by a linear discriminant.")
    if 2 in label_counts:
        yield Sentence("Two labels were modeled by their contingency table.")
    if any(estimate.verdict == "dependent" for estimate in estimates):
        yield Sentence(
            "Where dependence was found, richer models were cross-fitted, and one replaced the "
            "first if it scored better on held-out data."
        )
    joined_names = (each.dependence_model for each in estimates if each.dependence_model)
    if models := dict.fromkeys(name for names in joined_names for name in names.split(", ")):
        sources = (references.KSG,) if _NEIGHBOR_MODEL in models else ()
        names = format_series(
            f"{name} ({references.KSG.citation})" if name == _NEIGHBOR_MODEL else name
            for name in models
        )
        subject = "model was" if len(models) == 1 else "models were"
        yield Sentence(f"The selected {subject}: {names}.", sources)


def _has_speaker_label(result: JobResult) -> bool:
    """Return whether every estimate is about the speaker label, whose unit is the row."""
    speaker_labels = {name for name, each in result.variables.items() if "speaker" in each.columns}
    pairs = [{each.x, each.y} for each in result.task_result.estimates] or [set(result.variables)]
    return all(pair & speaker_labels for pair in pairs)
