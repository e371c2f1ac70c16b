import re

import pytest

from mi_lightning import task_results
from mi_lightning.report.methods import build_methods
from mi_lightning.report.runs import read_run

ANALYSIS = {
    "rate": 16000,
    "bandwidth": 8000.0,
    "formant_ceiling": 5500.0,
    "formant_count": 5.0,
    "pitch_method": "autocorrelation",
    "pitch_floor": 50.0,
    "pitch_ceiling": 700.0,
    "praat_version": "6.1.38",
}
# Each of these phrases belongs to a step that may or may not run.
OPTIONAL_PHRASES = (
    *("without replacement", "cut into utterances", "Only rows", "excluded", "resampled", "Praat"),
    *("formants", "librosa", "openSMILE", "averaged over time", "within each", "conditioned on"),
    *("joined by position", "MINE", "torch", "Holm", "information gap", "paired by speaker"),
    *("narrower", "lower bound", "crossed", "sequence", "missing value", "bootstrap", "integers"),
)


def find_optional_phrases(run):
    text = build_methods(run).text
    return {phrase for phrase in OPTIONAL_PHRASES if phrase in text}


def test_plain_estimate_describes_no_optional_step(build_result, store_job):
    run = store_job(build_result(datasets="table"))
    text = build_methods(run).text
    assert find_optional_phrases(run) == set()
    for expected in ("500 rows from 24 speakers", "199 permutations", "mi-lightning 9.9"):
        assert expected in text


@pytest.mark.parametrize(
    ("job_fields", "estimate_fields", "expected"),
    [
        ({"counts": {"subsampled": True}}, {}, {"without replacement"}),
        ({"counts": {"segmented": True}}, {}, {"cut into utterances"}),
        ({"extractors": ["pitch"], "analysis": ANALYSIS}, {}, {"resampled", "Praat"}),
        ({"extractors": ["formant"], "analysis": ANALYSIS}, {}, {"resampled", "Praat", "formants"}),
        ({"extractors": ["spectral"], "analysis": ANALYSIS}, {}, {"resampled", "librosa"}),
        ({"extractors": ["gemaps"], "analysis": ANALYSIS}, {}, {"resampled", "openSMILE"}),
        ({"model": "tiny"}, {"lower_bound": True}, {"averaged over time", "torch", "lower bound"}),
        ({"given": ["sex"]}, {}, {"within each"}),
        ({"given": ["age"]}, {"covariates": ["age"]}, {"conditioned on"}),
        ({"item": "prompt", "sequence": "visit"}, {}, {"crossed", "sequence"}),
        ({}, {"codings": {"y": "ordered"}, "dropped": 3}, {"integers", "missing value"}),
        ({}, {"final": 0.4}, {"MINE", "torch"}),
        ({"protocol": "paper"}, {"final": 0.4}, {"MINE", "torch"}),
        ({"protocol": "paper"}, {"joined_by_position": True}, {"joined by position"}),
    ],
)
def test_estimate_describes_exactly_its_steps(
    build_estimate, build_result, store_job, job_fields, estimate_fields, expected
):
    run = store_job(build_result(build_estimate(**estimate_fields), **job_fields))
    assert find_optional_phrases(run) == expected


@pytest.mark.parametrize(
    ("extractor", "analysis", "phrases"),
    [
        ("pitch", {}, ["mains hum", "rumble", "clicks"]),
        ("egemaps", {}, ["The eGeMAPS v02 features", "missing"]),
        ("cpps", {}, ["CPPS", "Parselmouth"]),
        ("pauses", {}, ["A pause was 0.25 s"]),
        ("formant", {"formant_ceilings": {"own": {"a": 5000, "b": 6500}}}, ["5,000", "6,500 Hz"]),
    ],
)
def test_methods_describe_each_measurement(
    build_estimate, build_result, store_job, extractor, analysis, phrases
):
    result = build_result(build_estimate(), extractors=[extractor], analysis=ANALYSIS | analysis)
    text = build_methods(store_job(result)).text
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert "its own features" not in text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("attribution", {"paired by speaker"}),
        ("audit", {"Holm"}),
        ("layers", {"Holm", "averaged over time", "torch", "excluded"}),
        ("paper_estimate", {"MINE", "torch"}),
        ("paper_attribution", {"bootstrap"}),
    ],
)
def test_each_task_describes_exactly_its_steps(copy_format_1, name, expected):
    assert find_optional_phrases(read_run(copy_format_1(name))) == expected


@pytest.mark.parametrize(
    ("y", "model", "expected", "unexpected"),
    [
        ("filter", "Gaussian", "normal scores", "Kraskov|discriminant|contingency"),
        ("filter", "Gaussian, nearest neighbors", "neighbors (Kraskov", "discriminant"),
        ("label:sex", "linear discriminant", "flipped the sign", "normal scores|contingency"),
        ("label:speaker", "linear discriminant", "discriminant", "flipped|unit of inference"),
    ],
)
def test_calibrated_estimator_describes_its_models(
    build_estimate, build_result, store_job, y, model, expected, unexpected
):
    estimate = build_estimate(y=y, dependence_model=model, tested=["linear", "quadratic"])
    text = build_methods(store_job(build_result(estimate))).text
    assert "tests of linear and quadratic dependence" in text
    assert expected in text
    assert not re.search(unexpected, text)


def test_plug_in_is_not_described_as_calibrated(build_result, store_job):
    estimate = task_results.PairEstimate(x="a", y="b", mi=0.4, rows=500, speakers=24)
    result = build_result(estimate, estimator="my.Estimator", given=["sex"], permutations=199)
    methods = build_methods(store_job(result))

    assert "with my.Estimator, which gave no confidence interval and no test." in methods.text
    assert not re.search("calibrated|copula|permutation|jackknife|sex|unit of", methods.text)
    assert methods.references == []


def test_sweep_over_where_assigns_each_filter_to_its_jobs(build_result, store_sweep):
    jobs = [
        build_result(where={"sex": [sex]}, seed=seed, settings={"where": {"sex": sex}})
        for sex in "fm"
        for seed in (0, 1)
    ]
    text = build_methods(store_sweep(jobs)).text
    for sex in "fm":
        assert f"In the jobs with where.sex={sex}, only rows whose sex was {sex} were used." in text
    assert "Only rows" not in text
    assert text.count("calibrated estimator") == 1
    assert "seeds were 0 and 1" in text


def test_sweep_joins_sentences_that_hold_for_the_same_jobs(build_result, store_sweep):
    features = {"extractors": ["formant"], "analysis": ANALYSIS}
    jobs = [build_result(datasets="table"), build_result(datasets="manifest", **features)]
    text = build_methods(store_sweep(jobs)).text
    assert text.count("In the jobs with datasets=manifest, each utterance was") == 1
    assert text.count("In the jobs") == 1
    assert "; pitch was tracked" in text
    assert "; Burg's method sought 5 formants under 5,500 Hz. Mutual information" in text


def test_label_with_covariates_cites_sources_and_permutes_no_means(
    build_estimate, build_result, store_job
):
    estimate = build_estimate(y="label:diagnosis", covariates=["age"], tested=["linear"])
    methods = build_methods(store_job(build_result(estimate, datasets="table")))
    assert [entry.partition(",")[0] for entry in methods.references] == ["MacKinnon", "Winkler"]
    assert "flipped the sign" in methods.text
    assert "permuted" not in methods.text


def test_citations_and_references_match(build_estimate, build_result, store_job):
    extractors = ["pitch", "spectral", "gemaps"]
    result = build_result(build_estimate(final=0.4), extractors=extractors, analysis=ANALYSIS)
    methods = build_methods(store_job(result))

    cited = set(re.findall(r"(\w+)(?: et al\.)?, (\d{4})[;)]", methods.text))
    listed = [re.match(r"(\w+), .*?\((\d{4})\)", entry) for entry in methods.references]
    assert len(cited) >= 8
    assert cited == {match.groups() for match in listed if match}
