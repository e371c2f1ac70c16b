"""Runs that release 1.0.0 stored, one for each task and protocol."""

import json
import math

import pandas as pd
import pytest

from mi_lightning.report.html import write_report
from mi_lightning.report.methods import build_methods
from mi_lightning.report.runs import read_run
from mi_lightning.results import read_job_result

JOBS = ["estimate", "manifest", "attribution", "audit", "layers"]
JOBS += ["paper_estimate", "paper_attribution", "sweep/2"]
# Keys that the migration rewords, restricts or corrects. Other tests cover them.
REWRITTEN_KEYS = {"format", "sentence", "losses", "skipped", "notes", "leaks"}


def assert_contains(migrated, stored):
    if isinstance(stored, dict):
        for key, value in stored.items():
            if (key, migrated[key]) != ("verdict", "infinite"):
                assert_contains(migrated[key], value)
    elif isinstance(stored, list):
        for pair in zip(migrated, stored, strict=True):
            assert_contains(*pair)
    else:
        assert migrated == stored or (migrated, stored) == (math.inf, None)


def edit_result(directory, edit):
    stored = json.loads((directory / "result.json").read_text())
    edit(stored)
    (directory / "result.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("name", JOBS)
def test_migration_keeps_every_value(copy_format_1, name):
    path = copy_format_1(name) / "result.json"
    stored, migrated = json.loads(path.read_text()), read_job_result(path).to_dict()
    assert_contains(migrated, {k: v for k, v in stored.items() if k not in REWRITTEN_KEYS})
    assert set(stored["notes"]) <= set(migrated["notes"])
    assert len(migrated["skipped"]) == len(stored["skipped"])


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("estimate", {"features", "convergence"}),
        ("attribution", {"attribution"}),
        ("audit", {"audit"}),
        ("layers", {"layers"}),
        ("paper_attribution", {"attribution"}),
    ],
)
def test_report_is_redrawn_without_changing_result(copy_format_1, name, figures):
    directory = copy_format_1(name)
    before = (directory / "result.json").read_bytes()
    write_report(read_run(directory))
    assert {path.stem for path in directory.glob("figures/*.pdf")} == figures
    assert (directory / "result.json").read_bytes() == before


def test_sweep_keeps_csv_columns_and_failures(copy_format_1):
    directory = copy_format_1("sweep")
    page = write_report(read_run(directory)).read_text()
    table = pd.read_csv(directory / "results.csv")

    assert ",".join(table) == (
        "job,status,task,protocol,datasets,pair,seed,mi,low,high,p_value,verdict,mine,club,delta,"
        "ksg,final,rows,speakers,synthetic,variant,error,command"
    )
    assert table["status"].tolist() == ["done"] * 4 + ["failed"] * 2
    assert table["mi"].notna().tolist() == [True] * 2 + [False] * 4
    assert "2 of 6 jobs" in page


def test_redrawn_report_omits_private_columns(copy_format_1, get_table):
    directory = copy_format_1("manifest")
    assert "Private Name" in (directory / "result.json").read_text()
    features = pd.read_parquet(directory / "features.parquet")
    features.assign(age="77", sex="unlisted").to_parquet(directory / "features.parquet")
    run = read_run(directory)

    text = write_report(run).read_text() + (directory / "table.tex").read_text()
    for private in ("Private Name", "full_name", "birth_date", "1950-", "/data/study", "unlisted"):
        assert private not in text
    assert [row["By"] for row in get_table(run, "Rows lost")] == ["speaker", "diagnosis"]
    assert get_table(run, "Skipped") == [{"Path": "audio/48.wav", "Reason": "is silent"}]


def test_methods_describe_released_estimator(copy_format_1):
    text = build_methods(read_run(copy_format_1("manifest"))).text
    assert "calibrated estimator of mi-lightning 1.0.0" in text
    assert "partly reimplemented" in text
    assert "199 permutations" in text
    for later_step in ("formants", "surrogate", "cross-fitted", "randomization"):
        assert later_step not in text


def test_audit_lists_leak_that_release_missed(copy_format_1, get_headline):
    run = read_run(copy_format_1("audit"))
    assert "found 1 leak: source with the label sex" in get_headline(run)
    assert "differ from those in result.json" in run.jobs[0].result.notes[0]


def test_wide_interval_that_failed_correction_is_too_few(copy_format_1):
    directory = copy_format_1("layers")
    failed = {"mi": 0.8, "low": 0.2, "high": 1.4, "p_value": 0.01, "p_adjusted": 0.2}
    edit_result(directory, lambda r: r["estimates"][0].update(failed, verdict="none_found"))
    estimates = read_job_result(directory / "result.json").task_result.estimates
    assert [estimate.verdict for estimate in estimates] == ["too_few", "dependent"]


def test_infinite_attribution_is_not_too_few(copy_format_1, get_headline):
    headline = get_headline(read_run(copy_format_1("attribution")))
    assert "About f0_copy: the MI is infinite" in headline
    assert "f0_copy is a copy of f0_mean" in headline
    assert "too few" not in headline
