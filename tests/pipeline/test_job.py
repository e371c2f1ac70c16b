import json
import math

import numpy as np
import pandas as pd
import pytest

from mi_lightning import Result, estimate
from mi_lightning.errors import InputError
from mi_lightning.results import FORMAT, HEADLINE_KEYS

TRUE_MI = -0.5 * math.log(1 - 0.8**2)
SMALL = ("synthetic.speakers=16", "synthetic.utterances=8", "published=false")


@pytest.mark.usefixtures("real_report")
def test_table_gives_its_known_mi_and_the_files_of_a_job(run_table_job):
    job = run_table_job("published=true", "training.epochs=5")

    assert job["low"] < TRUE_MI < job["high"]
    assert (job["format"], job["rows"], job["speakers"]) == (FORMAT, 600, 30)
    assert job["pair"] == "a_*_vs_b_*"
    assert job["columns"] == {"x": ["a_0", "a_1"], "y": ["b_0", "b_1"]}
    assert None not in [job[key] for key in HEADLINE_KEYS]
    assert sorted(pd.read_csv(job.directory / "history.csv")["member"].unique()) == [0, 1, 2]
    assert job["carriers"][0]["x"][0] == "a_0"


def test_stored_rows_reproduce_the_stored_estimate(run_table_job):
    job = run_table_job("samples=300", "seed=4")
    rows = job.read_rows()
    x, y = rows[job["columns"]["x"]], rows[job["columns"]["y"]]

    repeated = estimate(x, y, rows["speaker"], rows["corpus"], seed=4, published=False)

    assert rows["speaker"].value_counts().tolist() == [10] * 30
    assert (repeated.mi, repeated.low, repeated.p_value) == (job["mi"], job["low"], job["p_value"])


def test_where_filters_rows_and_given_makes_strata(run_table_job, gaussian_table):
    sizes = pd.read_csv(gaussian_table)["group"].value_counts()

    job = run_table_job("where.Group=HIGH")
    assert (job["rows"], job["where"]) == (sizes["high"], {"group": ["high"]})
    assert run_table_job("where.speaker=[s1,s2,s3]")["speakers"] == 3
    strata = run_table_job("given=group")["strata"]
    assert {name: stratum["rows"] for name, stratum in strata.items()} == sizes.to_dict()
    with pytest.raises(InputError, match="Did you mean high"):
        run_table_job("where.group=hihg")


@pytest.mark.parametrize(
    "task",
    [
        ["task=estimate", "pair.y=label:site"],
        ["task=audit", "codes=[a_*]", "targets=[label:site]"],
        [
            *("task=attribution", "targets=[label:site]"),
            *("features.sets.source=[a_0]", "features.sets.filter=[a_1]"),
        ],
    ],
    ids=lambda arguments: arguments[0],
)
def test_design_reaches_the_estimator_typed_and_in_file_order(
    run_table_job, gaussian_table, estimator_spy, task
):
    index = np.arange(600)
    table = pd.read_csv(gaussian_table).assign(
        age=20 + index % 30, site=index % 3, prompt=index // 30, visit=index // 300, dose=index / 7
    )
    table.to_csv(gaussian_table, index=False)

    job = run_table_job(
        *(*estimator_spy.arguments, *task, "given=dose"),
        *("covariates=[age,group]", "item=prompt", "sequence=visit"),
    )

    data = estimator_spy.inputs[0]
    assert data.x["a_0"].tolist() == pytest.approx(table["a_0"].tolist())
    assert data.y["site"].tolist() == table["site"].astype(str).tolist()
    assert data.covariates.dtypes.to_dict() == {"age": "int64", "group": "str"}
    assert data.given["dose"].dtype == "float64"
    assert (data.items.nunique(), data.sequences.nunique()) == (20, 2 * 30)
    assert (job["covariates"], job["item"], job["sequence"]) == (
        ["age", "group"],
        "prompt",
        "visit",
    )


def test_permutations_set_the_smallest_p_value(run_table_job):
    assert run_table_job("permutations=999")["p_value"] == pytest.approx(1 / 1000)


@pytest.mark.usefixtures("real_report")
def test_infinite_value_is_stored_as_null(run_table_job, gaussian_table):
    table = pd.read_csv(gaussian_table)
    table.assign(b_1=np.exp(table["a_1"])).to_csv(gaussian_table, index=False)

    job = run_table_job()

    json.loads((job.directory / "result.json").read_text(), parse_constant=pytest.fail)
    assert (job["verdict"], job["mi"]) == ("infinite", None)
    assert job["correlated"] == [{"x": "a_1", "y": "b_1", "r": pytest.approx(1)}]


def test_missing_value_costs_a_row_only_in_a_pair_that_needs_it(run_table_job, gaussian_table):
    table = pd.read_csv(gaussian_table)
    table.loc[table["speaker"] == "s7", "c_1"] = np.nan
    table.to_csv(gaussian_table, index=False)

    assert run_table_job()["rows"] == 600
    job = run_table_job("pair.y=c_*")
    assert (job["rows"], job["dropped"], job["losses"]["speaker"]) == (580, 20, {"s7": 20})
    assert {entry["reason"] for entry in job["skipped"]} == {"has no c_1"}


@pytest.mark.parametrize("x", ["[mfcc_sma[1]_amean,mfcc_sma[1]_stddev]", "mfcc_sma[1]_*"])
def test_bracketed_column_names_work_on_the_command_line(run_table_job, gaussian_table, x):
    names = {"a_0": "mfcc_sma[1]_amean", "a_1": "mfcc_sma[1]_stddev", "b_0": "mfcc_sma[2]_amean"}
    pd.read_csv(gaussian_table).rename(columns=names).to_csv(gaussian_table, index=False)

    job = run_table_job(f"pair.x={x}", "pair.y=mfcc_sma[2]_amean")

    assert [*job["columns"]["x"], *job["columns"]["y"]] == list(names.values())


def test_embeddings_are_joined_by_id_and_not_by_position(run_table_job, gaussian_table, tmp_path):
    table = pd.read_csv(gaussian_table).assign(id=[f"u{row}" for row in range(600)])
    table[["id", "speaker", "a_0"]].to_csv(gaussian_table, index=False)
    permuted = table.sample(frac=1, random_state=0)
    ids, vectors = permuted["id"].to_numpy(str), permuted[["b_0", "b_1"]].to_numpy()
    np.savez(tmp_path / "b.npz", ids=ids, vectors=vectors)

    job = run_table_job(f"embeddings.b={tmp_path / 'b.npz'}", "pair.x=a_0", "pair.y=b")

    assert job["low"] < TRUE_MI < job["high"]


@pytest.mark.usefixtures("real_report")
def test_synthetic_voices_are_marked_and_compared_with_uncoupled_ones(run_job):
    job = run_job(*SMALL, "pair.y=formants")

    assert job["synthetic"]
    assert job["verdict"] == "dependent"
    assert job["mi"] > job["reference"]["mi"]
    assert "synthetic voices" in (job.directory / "report.html").read_text()
    table = ("datasets=table", f"path={job.directory / 'features.parquet'}", "published=false")
    assert run_job(*table, "pair.y=formants")["synthetic"]


def test_reference_is_cached_across_samples_but_not_across_columns(run_job, monkeypatch):
    def estimate_pair(dataset, estimator, x, y):
        return Result(mi=len(y.columns), rows=len(calls), speakers=1)

    calls = []
    monkeypatch.setattr("mi_lightning.pipeline.reference.estimate_pair", estimate_pair)
    references = []
    for arguments in [(), ("samples=100",), ("features.sets.formants=[f1_mean]",)]:
        calls.append(arguments)
        # No other test has this count, so none reads these cache entries.
        job = run_job(*SMALL, "pair.y=formants", "permutations=101", *arguments)
        references.append((job["reference"]["mi"], job["reference"]["rows"]))

    assert references == [(6, 1), (6, 1), (1, 3)]


def test_shared_columns_stay_in_the_narrower_set(run_job):
    job = run_job(*SMALL, "pair=emotion_pathology")

    assert job["shared"] == ["jitter_local", "shimmer_local", "hnr"]
    assert [len(job["columns"][name]) for name in "xy"] == [25, 16]


def test_results_do_not_depend_on_the_worker_count(run_job, tmp_path):
    tiny = ("synthetic.speakers=16", "synthetic.utterances=4", "reference=false")
    serial, parallel = (
        run_job(*tiny, "training.epochs=3", f"workers={n}", f"cache_dir={tmp_path / str(n)}")
        for n in (1, 2)
    )
    assert [serial[key] for key in HEADLINE_KEYS] == [parallel[key] for key in HEADLINE_KEYS]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["path=clips.csv"], "datasets=folder"),
        (["datasets=manifest"], "path="),
        (["features.speakers.nobody.pitch_floor=60", *SMALL], "There is no speaker"),
        (["features.corpora.ravdes.pitch_floor=60", *SMALL], "Did you mean ravdess"),
        (["+training.epoch=3"], "Did you mean.*epochs"),
        (["pair.x=${nothing}"], "not found"),
        (["samples=0"], "1 or more"),
        (["device=gpu"], "Choose from"),
        (["logger.mode=ofline"], "Did you mean offline"),
        (["covariates=[sx]", *SMALL], "label:sex"),
        (["item=promt", *SMALL], "There is no label 'promt'"),
        (["protocol=paper", "pair.y=label:emotion", *SMALL], "Use protocol=calibrated"),
    ],
)
def test_invalid_settings_are_refused(run_job, arguments, message):
    with pytest.raises(InputError, match=message):
        run_job(*arguments)
