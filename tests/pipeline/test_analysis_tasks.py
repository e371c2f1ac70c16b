"""The tasks rank, compare, power and extract, from the settings to the stored files and report."""

import math

import numpy as np
import pandas as pd
import pytest

from mi_lightning.errors import InputError
from mi_lightning.pipeline.logging import build_summary
from mi_lightning.report import sections
from mi_lightning.report.html import write_report
from mi_lightning.report.methods import build_methods
from mi_lightning.report.runs import read_run
from mi_lightning.results import read_job_result
from mi_lightning.task_results import PowerPoint, find_required_speakers

A_WITH_B = -math.log(1 - 0.8**2) / 2


def read_text(directory):
    """Return the headline and the methods paragraph of a stored run."""
    run = read_run(directory)
    lines = [line for each in sections.build_answers(run) for line in (each.text, *each.details)]
    return "\n".join([*lines, build_methods(run).text])


def read_summary(job):
    return build_summary(read_job_result(job.directory / "result.json"))


@pytest.fixture
def edit_table(gaussian_table):
    def edit_table(**columns):
        table = pd.read_csv(gaussian_table).assign(**columns)
        table.to_csv(gaussian_table, index=False)
        return table

    return edit_table


@pytest.fixture
def aged_table(edit_table):
    """Speakers s0 to s29 are 5 to 34 years old, and c_1 follows a_1 only from the age of 18."""
    return edit_table(
        age=lambda table: table["speaker"].str[1:].astype(int) + 5,
        c_1=lambda table: table["c_1"] + 1.5 * table["a_1"] * (table["age"] >= 18),
    )


def test_rank_stores_and_reports_the_ranking(run_table_job, edit_table, real_report):
    edit_table(**{"=a_2": lambda t: t["a_0"] * 2, "a_1": lambda t: t["a_1"].where(t.index > 199)})

    job = run_table_job("task=rank", "pair.x=*", "pair.y=b_0", "covariates=[c_1]")

    table = pd.read_csv(job.directory / "ranking.csv", index_col="column")
    assert set(table.index[:2]) == {"a_0", "'=a_2"}
    assert table["low"]["a_0"] < A_WITH_B < table["high"]["a_0"]
    assert table["step"].count() == 1
    assert table["rows"][["a_0", "a_1"]].tolist() == [600, 400]
    assert (job["permutations"], job["covariates"], job["rows"]) == (999, ["c_1"], 600)
    assert read_summary(job)["dependent_columns"] == 2
    text = read_text(job.directory)
    for phrase in ("2 depend on b_0", "Controlled for c_1", "999 permutations", "Westfall"):
        assert phrase in text
    assert {path.stem for path in job.directory.glob("figures/*")} == {"ranking", "features"}


def test_rank_restores_an_infinite_value(run_table_job, edit_table):
    edit_table(a_1=lambda table: np.exp(table["b_0"]))
    job = run_table_job("task=rank", "pair.y=b_0", "rank.correction=fdr")
    best = read_job_result(job.directory / "result.json").task_result.ranking[0]
    assert (best.column, best.mi, best.adds, best.verdict) == (
        "a_1",
        math.inf,
        math.inf,
        "infinite",
    )
    assert "Benjamini" in read_text(job.directory)


def test_compare_divides_a_number_at_a_threshold(run_table_job, aged_table, real_report):
    job = run_table_job("task=compare", "pair.x=a_1", "pair.y=c_1", "by=age", "by_threshold=18")

    comparison = job["comparison"]
    assert job["levels"] == ["age < 18", "age >= 18"]
    assert [each["speakers"] for each in job["estimates"]] == [13, 17]
    assert comparison["low"] < -math.log(1 + 1.5**2) / 2 < comparison["high"]
    assert (comparison["verdict"], comparison["shared_speakers"]) == ("second", 0)
    assert read_summary(job)["comparison/difference"] == comparison["difference"]
    assert "higher in age >= 18 than in age < 18" in read_text(job.directory)
    assert (job.directory / "figures/subgroups.pdf").is_file()


def test_compare_counts_speakers_in_both_subgroups(run_table_job):
    job = run_table_job("task=compare", "pair.x=a_0", "pair.y=b_0", "by=Group")
    assert (job["levels"], job["comparison"]["shared_speakers"]) == (["high", "low"], 30)
    assert job["comparison"]["verdict"] == "undecided"
    assert "speakers in both subgroups" in read_text(job.directory)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["task=compare"], "as in by=sex"),
        (["task=compare", "by=age"], "has 30 values.*by_threshold"),
        (["task=compare", "by=age", "by_threshold=99"], "only the subgroup age < 99"),
        (["task=compare", "by=group", "by_threshold=1"], "holds text"),
        (["task=compare", "by=group", "pair.y=label:group"], "constant within each subgroup"),
        (["task=rank", "pair.x=label:group"], "features as pair.x"),
        (["task=power", "power.mi=0.8", "pair.y=label:group"], "entropy of 2 classes"),
        (["task=power", "power.pilot=nowhere"], "does not hold result.json"),
        (["where.age=40..50"], "run from 5 to 34"),
        (["where.group=1..2"], "not numbers"),
        (["pair.x=[a_*,-a_9]"], "no set or column 'a_9'"),
        (["pair.x=[a_*,-a_*]"], "is empty"),
    ],
)
def test_bad_settings_name_the_cause(run_table_job, aged_table, arguments, message):
    with pytest.raises(InputError, match=message):
        run_table_job(*arguments)


@pytest.mark.parametrize(
    ("value", "ages", "description"),
    [
        ("10..20", range(10, 21), ["from 10 to 20"]),
        ("<18", range(5, 18), ["under 18"]),
        (">=17.5", range(18, 35), ["at least 17.5"]),
        ("[..6,20,33..]", [5, 6, 20, 33, 34], ["at most 6", "20", "at least 33"]),
    ],
)
def test_where_keeps_a_range(run_table_job, aged_table, value, ages, description):
    job = run_table_job("task=extract", f"where.age={value}")
    assert sorted(job.read_rows()["age"].unique()) == list(ages)
    assert job["where"] == {"age": description}


def test_selection_excludes_columns(run_table_job):
    job = run_table_job("task=extract", "features.sets.mine=[c_0,c_1]", "sets=[-?_1,*,-mine]")
    assert list(job["columns"].values()) == [["a_0", "b_0"]]


def test_power_of_a_stated_effect_reads_no_data(run_job, real_report):
    job = run_job("task=power", "power.mi=0.2", "power.group_counts=[100,12]", "power.runs=20")

    few, many = job["curve"]
    assert (few["speakers"], many["speakers"], many["power"]) == (12, 100, 1)
    assert 12 < job["required_speakers"] == read_summary(job)["required_speakers"] < 100
    assert (job["corpora"], job["synthetic"]) == ([], False)
    text = read_text(job.directory)
    assert f"about {job['required_speakers']} speakers give 80% power" in text
    assert "The sample" not in text and "controlled" not in text
    assert (job.directory / "figures/power.pdf").is_file()


def test_power_takes_the_same_study_from_data_and_from_a_stored_pilot(run_table_job, run_job):
    pair = ("pair.x=c_*", "pair.y=label:group")
    quick = ("task=power", "power.group_counts=[8]", "power.runs=2")
    pilot = run_table_job(*pair)

    from_data = run_table_job(*pair, *quick)
    from_run = run_job(*quick, f"power.pilot={pilot.directory}")

    assert from_data["study"] == from_run["study"]
    expected = {"mi": pilot["mi"], "rows_per_group": 20, "x_dim": 2, "class_count": 2}
    assert from_run["study"].items() >= (expected | {"y_varies": True}).items()


@pytest.mark.parametrize(
    ("powers", "expected"),
    [([0.6, 1, 1], 20), ([0.9, 0.6, 1], 80), ([1, 1, 1], 10), ([0] * 3, None)],
)
def test_required_speakers_are_interpolated_on_a_log_scale(powers, expected):
    curve = [
        PowerPoint(speakers=n, power=p, power_low=p, power_high=p, interval_width=None, runs=1)
        for n, p in zip((10, 40, 160), powers, strict=True)
    ]
    assert find_required_speakers(curve) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("task", ["estimate", "rank"])
def test_too_few_speakers_point_to_the_power_task(run_table_job, task):
    job = run_table_job(f"task={task}", "pair.y=b_1", "where.speaker=[s0,s1,s2,s3]")
    text = read_text(job.directory)
    assert text.count("task=power") == 1
    assert "simulate_power" not in text


def test_extract_writes_every_row_and_only_named_columns(
    run_job, manifest, write_manifest, real_report
):
    manifest = manifest[:24].assign(diagnosis=["=1+1", "-1"] * 12)

    job = run_job(
        *write_manifest(manifest), "task=extract", "sets=[rms_*]", "keep_columns=[diagnosis,age]"
    )

    table, stored = pd.read_csv(job.directory / "features.csv"), job.read_rows()
    assert list(table) == list(stored)
    assert list(table)[:8] == [
        "id",
        "corpus",
        "speaker",
        "path",
        "start",
        "end",
        "diagnosis",
        "age",
    ]
    assert table["rms_mean"].tolist() == pytest.approx(stored["rms_mean"].tolist())
    assert table["diagnosis"].tolist() == ["'=1+1", "-1"] * 12
    assert stored["diagnosis"].tolist() == manifest["diagnosis"].tolist()
    assert "keep_columns=[name,notes]" in " ".join(job["notes"])
    files = [path for path in job.directory.iterdir() if path.is_file()]
    assert not any(b"secret" in path.read_bytes().lower() for path in files)
    assert "Mutual information" not in read_text(job.directory)


def test_extract_does_not_sample_and_never_overwrites(configure, run_table_job, gaussian_table):
    assert configure("task=extract", "datasets=ravdess").rows_per_corpus is None
    original = gaussian_table.read_bytes()
    with pytest.raises(InputError, match=r"would overwrite features\.csv"):
        run_table_job("task=extract", directory=gaussian_table.parent)
    assert gaussian_table.read_bytes() == original


def test_attribution_tells_unique_from_redundant_information(run_table_job, edit_table):
    edit_table(c_1=lambda table: table["c_1"] + table["a_0"])
    job = run_table_job(
        *("task=attribution", "targets=[b_0]"),
        *("features.sets.source=[a_0]", "features.sets.filter=[c_1]"),
    )

    (target,) = job["attribution"]
    filter_mi = -math.log(1 - 0.8**2 / 2) / 2
    truths = {"source_given_filter": A_WITH_B - filter_mi, "filter_given_source": 0}
    for name, truth in (truths | {"interaction": -filter_mi}).items():
        assert target[f"{name}_low"] <= truth <= target[f"{name}_high"]
    assert target["joint"] >= max(target["source"], target["filter"])
    assert "the source adds" in read_text(job.directory)


def test_sweep_pools_seeds_of_every_new_task(run_command, table_arguments, tmp_path):
    process = run_command(
        *("-m", *table_arguments, "logger=none", "hydra.sweep.dir=sweep", "seed=0,1"),
        *("task=rank,compare,power,extract", "pair.y=b_1", "by=group", "hydra/launcher=basic"),
        *("power.mi=0.1", "power.group_counts=[8]", "power.runs=2"),
    )

    assert process.returncode == 0, process.stderr
    write_report(read_run(tmp_path / "sweep"))
    assert pd.read_csv(tmp_path / "sweep/results.csv")["status"].tolist() == ["done"] * 8
    assert process.stdout.count("Of the 2 columns of a_*") == 1
    assert process.stdout.count("To detect an effect") == 1
    figures = {path.stem for path in tmp_path.glob("sweep/figures/*")}
    assert figures == {"ranking", "subgroups", "power", "distributions"}
