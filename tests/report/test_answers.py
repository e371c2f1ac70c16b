"""The wording of every verdict, for every task."""

import math

import pytest

from mi_lightning import task_results
from mi_lightning.results import VariableSummary

NO_TEST = {"low": None, "high": None, "p_value": None, "p_floor": None, "permutations": None}
VALUES_BY_VERDICT = {
    "dependent": {"p_adjusted": 0.01},
    "none_found": {"mi": 0.0, "low": 0.0, "high": 0.02, "p_value": 0.6, "p_adjusted": 1.0},
    "too_few": {"mi": 0.3, "low": 0.0, "high": 0.9, "p_value": 0.2, "p_adjusted": 0.4},
    "infinite": {"mi": math.inf, "low": None, "high": None, "p_adjusted": 0.01},
    "lower_bound": {"high": math.inf, "lower_bound": True, "p_adjusted": 0.01},
    "uncalibrated": NO_TEST,
}


@pytest.fixture
def build_test(build_estimate):
    return lambda x, y, verdict: build_estimate(x, y, **VALUES_BY_VERDICT[verdict])


def test_single_estimate_states_design(build_estimate, build_result, store_job, get_headline):
    estimate = build_estimate(
        y="label:diagnosis",
        mi=0.3,
        evidence="between",
        covariates=["age"],
        population="speakers who completed the task",
        entropy=0.6,
        explained=0.5,
        accuracy=0.8,
        chance=0.5,
        auc=0.87,
    )
    headline = get_headline(store_job(build_result(estimate, given=["sex"])))

    assert headline.startswith("Between source and the label diagnosis: dependent (p <= 0.005)")
    for expected in ("between speakers", "within each sex", "source_0 and source_1", "0.87"):
        assert expected in headline
    for expected in ("Controlled for age", "speakers who completed the task"):
        assert headline.count(expected) == 1


def test_amounts_follow_units(build_estimate, build_result, store_job, get_headline, get_table):
    run = store_job(build_result(build_estimate(mi=math.log(2)), units="bits"))
    assert "1.00 bits" in get_headline(run)
    assert get_table(run, "Mutual information, in bits")[0]["MI"] == "1.00"


def test_plug_in_without_test_claims_nothing(
    build_estimate, build_result, store_job, get_headline, get_table
):
    estimate = build_estimate(mi=0.4, **NO_TEST)
    result = build_result(estimate, estimator="my.Estimator", given=["sex"], covariates=["age"])
    run = store_job(result)

    headline = get_headline(run)
    assert "0.40 nats, from an estimator that has no test" in headline
    assert "sex" not in headline
    assert "ontrolled" not in headline
    assert list(get_table(run, "Mutual")[0]) == ["Pair", "MI", "Verdict", "Rows", "Speakers"]


def test_sweep_counts_verdicts_by_condition(build_test, build_result, store_sweep, get_headline):
    verdicts = {"ravdess": "lower_bound", "iemocap": "lower_bound", "accent": "too_few"}
    jobs = [build_result(build_test("a", "b", v), datasets=name) for name, v in verdicts.items()]
    headline = get_headline(store_sweep(jobs))
    assert "dependent in 2 of 3 conditions; too few speakers to tell in 1 of 3" in headline
    assert "at least" in headline


@pytest.mark.parametrize(
    ("verdicts", "expected", "unexpected"),
    [
        (["too_few", "too_few"], "too few speakers to tell in every layer", "found"),
        (["none_found", "none_found"], "no dependence found in every layer", "peaks"),
        (["none_found", "too_few"], "too few speakers to tell in 1 of 2 layers", "every"),
        (["too_few", "dependent"], "peaks at layer 1, where it is 1.00 nats", "at least"),
        (["lower_bound", "none_found"], "layer 0, where it is at least 0.80 nats", "too few"),
        (["dependent", "infinite"], "layer 1, where it is infinite", "too few"),
        (["uncalibrated", "uncalibrated"], "not tested in every layer", "dependent"),
    ],
)
def test_layers_wording(
    build_test, build_result, store_job, get_headline, verdicts, expected, unexpected
):
    estimates = [build_test(f"layer:{i}", "label:sex", v) for i, v in enumerate(verdicts)]
    headline = get_headline(store_job(build_result(task_results.LayersResult(estimates=estimates))))
    assert expected in headline
    assert unexpected not in headline
    assert "independent" not in headline


@pytest.mark.parametrize(
    ("emotion", "speaker", "expected"),
    [
        ("dependent", "dependent", "found 1 leak: code with the label speaker (1.00 nats)."),
        ("dependent", "lower_bound", "label speaker (at least 0.80 nats"),
        ("dependent", "infinite", "label speaker (infinite)"),
        ("dependent", "none_found", "found no leak.\nDependence that does not count as a leak"),
        ("dependent", "too_few", "found no leak, but cannot exclude one"),
        ("too_few", "too_few", "too few speakers to tell whether any code leaks"),
        ("uncalibrated", "uncalibrated", "cannot establish a leak"),
    ],
)
def test_audit_wording(
    build_test, build_result, store_job, get_headline, emotion, speaker, expected
):
    leak = build_test("code", "label:speaker", speaker)
    audit = task_results.AuditResult(
        estimates=[
            build_test("code", "label:emotion", emotion),
            leak,
            build_test("age", "label:speaker", "too_few"),
        ],
        leaks=[task_results.Leak.from_estimate(leak)] * (leak.verdict in ("dependent", "infinite")),
        gaps=[],
        codes=["code"],
    )
    headline = get_headline(store_job(build_result(audit)))
    assert expected in headline
    assert "independent" not in headline


def test_audit_excludes_no_leak_that_one_seed_leaves_open(
    build_test, build_result, store_sweep, get_headline
):
    audits = (
        task_results.AuditResult(
            estimates=[build_test("code", "label:sex", verdict)], leaks=[], gaps=[], codes=["code"]
        )
        for verdict in ("none_found", "too_few")
    )
    jobs = [build_result(audit, seed=seed, item="prompt") for seed, audit in enumerate(audits)]
    headline = get_headline(store_sweep(jobs))
    assert "too few speakers to tell whether any code leaks" in headline
    assert "items (prompt) may be too few" in headline


def test_evidence_is_omitted_after_failed_correction(
    build_estimate, build_result, store_job, get_table
):
    estimates = [
        build_estimate("layer:0", evidence="both", p_adjusted=0.01),
        build_estimate("layer:1", evidence="within", p_adjusted=0.1, verdict="too_few"),
    ]
    run = store_job(build_result(task_results.LayersResult(estimates=estimates)))
    assert [row["Evidence"] for row in get_table(run, "Every layer")] == ["both", "-"]


def test_stratum_p_below_requested_floor_is_shown_at_floor(
    build_estimate, build_result, store_job, get_table
):
    stratum = {"mi": 1, "low": 0, "high": 2, "verdict": "dependent", "rows": 250, "speakers": 12}
    strata = {"f": stratum | {"p_value": 0.0037}, "m": stratum | {"p_value": 0.02}}
    run = store_job(build_result(build_estimate(strata=strata)))
    assert [row["p"] for row in get_table(run, "Each stratum")] == ["<= 0.005", "0.02"]


def test_attribution_headline_has_numeric_target_and_marks_lower_bound(
    build_test, build_result, store_job, get_headline, get_table
):
    verdicts = {"source": "dependent", "filter": "dependent", "source+filter": "lower_bound"}
    values = {"source": 1, "filter": 1, "joint": 1, "verdict": "undecided", "rows": 500}
    targets = ("label:sex", "age")
    result = build_result(
        task_results.AttributionResult(
            attribution=[task_results.TargetAttribution(target=t, **values) for t in targets],
            estimates=[build_test(x, t, v) for t in targets for x, v in verdicts.items()],
        )
    )
    result.variables["age"] = VariableSummary(columns=["age"])
    run = store_job(result)
    assert "About age" in get_headline(run)
    assert "lower bound" in get_headline(run)
    assert get_table(run, "What source and filter")[0]["Both"] == "at least 1.00"


def test_corrected_p_shows_floor(build_estimate, build_result, store_job, get_table):
    estimates = [
        build_estimate("layer:0", "filter", p_value=0.005, p_adjusted=0.015),
        build_estimate("layer:1", "filter", p_value=0.01, p_adjusted=0.02),
    ]
    run = store_job(build_result(task_results.LayersResult(estimates=estimates)))
    assert [row["Corrected p"] for row in get_table(run, "Every layer")] == ["<= 0.015", "0.02"]


@pytest.mark.parametrize(
    ("source", "verdict", "expected"),
    [
        ("dependent", "source", "the source tells more than the filter"),
        ("lower_bound", "undecided", "MI with the source is at least 0.80 nats"),
        ("none_found", "none_found", "no dependence on source or filter was found"),
        ("too_few", "too_few", "too few speakers"),
        ("infinite", "infinite", "the MI is infinite"),
        ("uncalibrated", "uncalibrated", "has no test"),
    ],
)
def test_attribution_wording(
    build_test, build_result, store_job, get_headline, source, verdict, expected
):
    estimates = [build_test("source", "label:sex", source)]
    estimates.append(build_test("filter", "label:sex", "none_found"))
    target = task_results.TargetAttribution(
        target="label:sex", source=estimates[0].mi, filter=0.0, verdict=verdict, rows=500
    )
    attribution = task_results.AttributionResult(attribution=[target], estimates=estimates)
    headline = get_headline(store_job(build_result(attribution)))
    assert expected in headline
    assert ("too few" in headline) == (verdict == "too_few")
    assert "independent" not in headline
