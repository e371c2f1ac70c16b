import math

import numpy as np
import pandas as pd
import pytest

from mi_lightning.errors import InputError

SOURCE_AND_FILTER = ("features.sets.source=[c_0,c_1]", "features.sets.filter=[a_0,a_1]")


def test_audit_names_the_one_leak_and_the_gap(run_job, gaussian_table):
    job = run_job(
        *("datasets=table", f"path={gaussian_table}", "task=audit"),
        *("codes=[a_*,b_*,c_*]", "targets=[label:group]"),
    )

    assert len(job["estimates"]) == 6
    assert [(leak["x"], leak["y"]) for leak in job["leaks"]] == [("a_*", "b_*")]
    # Two unit Gaussians three apart carry 0.76 of the bit that tells them apart.
    (gap,) = job["gaps"]
    assert (gap["best"], gap["mig"]) == ("c_*", pytest.approx(0.76, abs=0.1))


def test_label_in_a_code_that_is_not_meant_for_it_is_a_leak(run_job, gaussian_table):
    job = run_job(
        *("datasets=table", f"path={gaussian_table}", "task=audit"),
        *("codes=[a_0,c_0]", "targets=[label:group]", "intended.a_0=group"),
    )
    assert [(leak["x"], leak["y"]) for leak in job["leaks"]] == [("c_0", "label:group")]


@pytest.mark.parametrize(
    ("purpose", "leaks"), [([], []), (["intended.c_0=parity"], [("c_0", "label:group")])]
)
def test_only_code_leaks_every_label_but_its_stated_purpose(
    run_table_job, gaussian_table, purpose, leaks
):
    table = pd.read_csv(gaussian_table)
    table["parity"] = np.random.default_rng(1).choice(["odd", "even"], len(table))
    table.to_csv(gaussian_table, index=False)

    job = run_table_job("task=audit", "codes=[c_0]", "targets=[label:group,label:parity]", *purpose)

    assert [(leak["x"], leak["y"]) for leak in job["leaks"]] == leaks


@pytest.mark.parametrize(
    ("high", "p_value", "verdict"),
    [(1.4, 0.01, "dependent"), (1.4, 0.03, "too_few"), (0.3, 0.03, "none_found")],
)
def test_verdict_follows_the_corrected_p_value_and_the_interval(
    run_table_job, estimator_spy, high, p_value, verdict
):
    job = run_table_job(
        *(*estimator_spy.arguments, f"+estimator.high={high}", f"+estimator.p_value={p_value}"),
        *("task=audit", "codes=[a_0,b_0]", "targets=[c_0]"),
    )

    assert [each["p_adjusted"] for each in job["estimates"]] == pytest.approx([3 * p_value] * 3)
    assert {each["verdict"] for each in job["estimates"]} == {verdict}


@pytest.mark.usefixtures("real_report")
def test_attribution_reports_a_copy_as_infinite(run_table_job, gaussian_table):
    table = pd.read_csv(gaussian_table)
    table.assign(b_0=2 * table["c_0"]).to_csv(gaussian_table, index=False)

    job = run_table_job("task=attribution", "targets=[b_0]", *SOURCE_AND_FILTER)

    assert job["attribution"][0]["verdict"] == "infinite"


def test_layers_of_a_table_are_refused_before_any_download(run_table_job):
    with pytest.raises(InputError, match="need audio"):
        run_table_job("task=layers", "model=no/such-model")


def test_attribution_finds_the_variable_that_carries_a_label(run_job, gaussian_table):
    table = pd.read_csv(gaussian_table)
    table["noise"] = np.random.default_rng(1).choice(["p", "q"], len(table))
    table.to_csv(gaussian_table, index=False)

    job = run_job(
        *("datasets=table", f"path={gaussian_table}", "task=attribution"),
        *SOURCE_AND_FILTER,
    )

    group, noise = job["attribution"]
    assert (group["verdict"], group["share"]) == ("source", pytest.approx(1, abs=0.05))
    assert group["low"] < 0.76 * math.log(2) < group["high"]
    assert (noise["verdict"], noise["share"]) == ("none_found", None)


@pytest.mark.usefixtures("real_report")
def test_paper_protocol_joins_corpora_and_gives_no_calibrated_value(run_job, mock_corpora):
    job = run_job(
        *("datasets=ravdess_l2arctic_uaspeech", f"data_root={mock_corpora}", "samples=100"),
        *("protocol=paper", "pair=emotion_pathology", "training.epochs=3"),
    )

    assert [job[key] for key in ("mi", "low", "high", "p_value")] == [None] * 4
    assert job["verdict"] == "uncalibrated"
    assert [corpus["name"] for corpus in job["corpora"]] == ["ravdess", "uaspeech"]
    assert [len(job["columns"][name]) for name in "xy"] == [28, 16]
    # The truth is 0, and duplicate rows from resampling raise KSG.
    assert job["ksg"] > 0.1
    assert any("joined by position" in note for note in job["notes"])
    assert job["joined_by_position"]


def test_published_share_of_a_set_that_holds_the_source_is_over_half(run_job):
    job = run_job(
        *("synthetic.speakers=16", "synthetic.utterances=8", "protocol=paper", "task=attribution")
    )
    emotional = job["attribution"][0]
    assert [entry["target"] for entry in job["attribution"]][1:] == ["linguistic", "pathological"]
    assert emotional["share"] == emotional["source"] / (emotional["source"] + emotional["filter"])
    assert emotional["share"] > 0.5


@pytest.mark.usefixtures("real_report")
def test_every_layer_is_set_against_every_target(run_job, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.Wav2Vec2Config(**shape, intermediate_size=16, conv_dim=[16] * 7)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.Wav2Vec2Model(config).save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)

    job = run_job(
        *("+experiment=layers", f"model={tmp_path}", "targets=[label:speaker,source]"),
        *("synthetic.speakers=16", "synthetic.utterances=8"),
    )

    pairs = [(entry["x"], entry["y"]) for entry in job["estimates"]]
    assert pairs == [(f"layer:{n}", y) for n in range(3) for y in ("label:speaker", "source")]
    assert len(job["columns"]["layer:2"]) == 16
    assert job["estimates"][0]["mi"] <= math.log(16)
    assert job["model_revision"]
    assert job["versions"]["transformers"] == transformers.__version__
    assert (job.directory / "figures/layers.pdf").read_bytes().startswith(b"%PDF")
