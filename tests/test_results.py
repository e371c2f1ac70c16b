import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from mi_lightning import Result, results, task_results
from mi_lightning.errors import InputError

# The keys that docs/files.md of release 1.0.0 lists for task=estimate.
RELEASED_KEYS = """format task protocol datasets pair x y given seed synthetic mi low high p_value
verdict mine club delta ksg final clamped sentence notes lower_bound entropy explained accuracy
chance strata carriers reference rows speakers corpora columns shared correlated skipped losses
analysis model samples settings versions command fingerprint"""


def build_job(task_result, task="estimate", **overrides):
    return results.JobResult(
        task=task,
        protocol="calibrated",
        estimator=results.CALIBRATED_ESTIMATOR,
        datasets="table",
        own_data=True,
        task_result=task_result,
        variables={name: results.VariableSummary(columns=[f"{name}_0"]) for name in "ab"},
        seed=0,
        corpora=[results.CorpusSummary(name="table", available=70, rows=60, speakers=20)],
        command="mi-lightning",
        **overrides,
    )


def build_estimate_job(**values):
    estimate = task_results.PairEstimate.from_result(
        Result(rows=58, speakers=20, **values), x="a", y="b"
    )
    return build_job(task_results.EstimateResult(pair="a_vs_b", estimates=[estimate]))


def load_strict_json(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def test_write_job_result_keeps_released_keys(tmp_path):
    job = build_estimate_job(mi=np.float32(0.5), low=0.25, high=0.75, p_value=0.01, history="log")
    results.write_job_result(tmp_path / "result.json", job)
    stored = load_strict_json(tmp_path / "result.json")

    assert set(RELEASED_KEYS.split()) <= stored.keys()
    assert not {"history", "uncertainty", "task_result"} & stored.keys()
    assert (stored["mi"], stored["verdict"], stored["rows"]) == (0.5, "dependent", 58)
    assert stored["columns"] == {"x": ["a_0"], "y": ["b_0"]}
    assert stored["sentence"] == job.task_result.estimate.sentence()


def test_other_tasks_store_null_headline_values():
    estimate = task_results.PairEstimate(x="a", y="b", mi=0.5, rows=58, speakers=20, p_adjusted=0.5)
    stored = build_job(task_results.LayersResult(estimates=[estimate]), "layers").to_dict()
    assert [stored[key] for key in results.HEADLINE_KEYS] == [None] * 10
    assert (stored["rows"], stored["estimates"][0]["p_adjusted"]) == (60, 0.5)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    mi=st.floats(0, 10) | st.just(math.inf),
    limits=st.sampled_from([(None, None), (0.0, 11.0), (0.0, math.inf)]),
    p_value=st.none() | st.floats(0.001, 1),
    name=st.text(),
)
def test_job_result_round_trips(tmp_path_factory, mi, limits, p_value, name):
    values = {"mi": mi, "low": limits[0], "high": limits[1], "p_value": p_value}
    stratum = values | {"verdict": Result(rows=1, speakers=1, **values).verdict}
    job = build_estimate_job(
        **values,
        strata={name: stratum | {"rows": 58, "speakers": 20}},
        carriers=[{"x": [name], "y": ["b_0"], "nats": mi, "kind": "linear"}],
        covariates=[],
    )
    path = tmp_path_factory.getbasetemp() / "round_trip.json"
    results.write_job_result(path, job)

    assert load_strict_json(path)["mi"] == (None if math.isinf(mi) else mi)
    assert results.read_job_result(path) == job


def test_misspelled_field_is_refused():
    with pytest.raises(ValidationError, match="class_count"):
        build_job(task_results.LayersResult(), "layers", class_count={})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1}', "damaged"),
        ('{"format": 2, "task": "layers", "estimates": []}', r"damaged \(protocol"),
        ('{"format": 3}', "upgrade"),
    ],
)
def test_unreadable_result_is_refused(tmp_path, content, message):
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(InputError, match=message):
        results.read_job_result(tmp_path / "result.json")
