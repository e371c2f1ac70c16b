"""A run stores only the columns that its job names, and no absolute path of a recording."""

import numpy as np
import pandas as pd
import pytest
import soundfile


def read_all_text(directory):
    files = [path for path in directory.rglob("*") if path.is_file()]
    return "\n".join(
        pd.read_parquet(path).to_csv()
        if path.suffix == ".parquet"
        else path.read_bytes().decode(errors="ignore")
        for path in files
    )


@pytest.fixture
def manifest_arguments(manifest, write_manifest):
    """A manifest with one silent recording, one missing file and one missing diagnosis."""
    soundfile.write(manifest["path"][0], np.zeros(16000), 16000)
    manifest["path"][9].unlink()
    manifest.loc[20, "diagnosis"] = None
    return write_manifest(manifest)


@pytest.mark.parametrize(
    "arguments",
    [
        ["logger=offline"],
        ["speaker=unique"],
        ["task=audit", "codes=[f0_mean]"],
        [
            *("task=attribution", "pair.y=filter"),
            *(f"features.sets.{name}=[f0_std]" for name in ("emotional", "linguistic")),
            *("features.sets.pathological=[f0_std]", "features.sets.source=[f0_mean]"),
            "features.sets.filter=[f1_mean]",
        ],
    ],
    ids=["estimate", "unique", "audit", "attribution"],
)
@pytest.mark.usefixtures("real_report")
def test_no_file_holds_an_unnamed_column_or_an_absolute_path(
    run_job, manifest_arguments, audio_directory, arguments
):
    job = run_job(*manifest_arguments, *arguments)

    text = read_all_text(job.directory)
    assert "secret" not in text.casefold().replace("secrets", "")
    assert str(audio_directory) not in text
    assert {"mes voix é/p0/0.wav", "mes voix é/p1/1.wav"} <= {e["path"] for e in job["skipped"]}
    assert "age" not in job.read_rows()


def test_audit_estimates_unnamed_labels_without_storing_them(run_job, manifest_arguments):
    job = run_job(*manifest_arguments, "task=audit", "codes=[f0_mean]")

    assert "label:notes" in {estimate["y"] for estimate in job["estimates"]}
    assert "notes" not in job.read_rows()


def test_keep_columns_stores_more(run_job, manifest_arguments):
    job = run_job(*manifest_arguments, "keep_columns=[Notes,age]")

    identifiers = {"id", "corpus", "speaker", "path", "start", "end"}
    assert set(job.read_rows()) == {*identifiers, "f0_mean", "diagnosis", "notes", "age"}


def test_table_stores_only_the_selected_features(run_table_job):
    columns = set(run_table_job().read_rows())

    assert columns >= {"a_0", "a_1", "b_0", "b_1"}
    assert not columns & {"c_0", "c_1", "group"}


def test_unfinished_sweep_leaves_no_copy_of_the_manifest(configure, manifest_arguments, tmp_path):
    from mi_lightning.pipeline.job import run_job
    from mi_lightning.pipeline.sweep import SweepMember

    member = SweepMember(tmp_path / "sweep", 0)
    run_job(configure(*manifest_arguments), tmp_path / "sweep/0", "mi-lightning", sweep=member)

    assert "Secretname" not in read_all_text(tmp_path / "sweep")
