import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

from mi_lightning.errors import InputError

PAIR = ("pair.x=f0_mean", "pair.y=f1_mean", "published=false")
RATE = 16000


@pytest.fixture
def directory_arguments(audio_directory):
    return ("datasets=folder", f"path={audio_directory}", "pattern=@speaker@/*", *PAIR)


def write_silence(path, rate=RATE):
    soundfile.write(path, np.zeros(rate), rate)


def test_bad_and_duplicate_files_are_listed_and_replaced_within_their_speaker(
    run_job, audio_directory, directory_arguments
):
    first = run_job(*directory_arguments, "samples=64").read_rows()
    text, silent, noise, original, copy = first["path"].iloc[[0, 5, 10, 20, 40]]
    shutil.copyfile(__file__, audio_directory / text)
    write_silence(audio_directory / silent)
    soundfile.write(audio_directory / noise, np.random.default_rng(0).normal(0, 0.1, RATE), RATE)
    shutil.copyfile(audio_directory / original, audio_directory / copy)

    job = run_job(*directory_arguments, "samples=64")

    reasons = {entry["path"]: entry["reason"] for entry in job["skipped"]}
    assert reasons.keys() == {text, silent, noise, copy}
    assert reasons[copy] == f"is the same audio as {original}"
    assert job.read_rows()["speaker"].value_counts().tolist() == [4] * 16
    assert set(first["path"]) - set(job.read_rows()["path"]) == reasons.keys()
    (corpus,) = job["corpora"]
    assert [corpus[key] for key in ("available", "rows", "skipped")] == [128, 64, 4]


def test_long_recording_gives_consecutive_rows_in_time_order(
    run_job, audio_directory, directory_arguments
):
    files = sorted(audio_directory.glob("p[0-2]/*"))
    parts = [part for file in files for part in (soundfile.read(file)[0], np.zeros(RATE // 2))]
    (audio_directory / "a_reader").mkdir()
    soundfile.write(audio_directory / "a_reader/story.wav", 0.9 * np.concatenate(parts), RATE)

    story = run_job(*directory_arguments).read_rows().query("speaker == 'a_reader'")

    assert story.index.tolist() == list(range(len(story)))
    assert len(story) >= 5
    assert (story["start"].to_numpy()[1:] >= story["end"].to_numpy()[:-1]).all()


def test_segments_of_a_manifest_are_sorted_by_time_within_their_recording(
    run_job, manifest, write_manifest, estimator_spy
):
    late, early = manifest.assign(start=0.4, end=0.8), manifest.assign(start=0.0, end=0.4)
    arguments = write_manifest(pd.concat([late[::-8], early[::-8]]))

    rows = run_job(*arguments, *estimator_spy.arguments, "pair.x=age").read_rows()

    assert rows["start"].tolist() == [0.0, 0.4] * 16
    assert rows["speaker"][::2].tolist() == manifest["speaker"][::-8].tolist()


def test_directory_with_nothing_usable_names_a_file_and_the_reason(
    run_job, audio_directory, directory_arguments
):
    for path in audio_directory.rglob("*.wav"):
        write_silence(path)
    with pytest.raises(InputError, match=r"No row of folder can be used.*\.wav: is silent"):
        run_job(*directory_arguments)


@pytest.mark.parametrize("kind", ["silent", "no_embedding", "usable"])
def test_only_an_accepted_file_sets_the_bandwidth(
    run_job, manifest, write_manifest, estimator_spy, kind
):
    manifest = manifest[::4]
    path = manifest["path"].iloc[0]
    samples = soxr.resample(soundfile.read(path)[0], RATE, 8000)
    soundfile.write(path, samples * (kind != "silent"), 8000)
    if kind == "no_embedding":
        # The audio is good, and the row is rejected for its missing embedding.
        ids = [str(each) for each in manifest["path"][1:]]
        np.savez("e.npz", ids=ids, vectors=np.random.default_rng(0).normal(size=(len(ids), 2)))
    extra = ("embeddings.e=e.npz", "pair.y=e") if kind == "no_embedding" else ()

    job = run_job(*write_manifest(manifest), *estimator_spy.arguments, *extra)

    expected = (4000, 0) if kind == "usable" else (8000, 1)
    assert (job["analysis"]["bandwidth"], len(job["skipped"])) == expected


def test_manifest_column_named_like_a_feature_does_not_replace_it(
    run_job, manifest, write_manifest
):
    job = run_job(*write_manifest(manifest.assign(duration=99.0)), "pair.y=duration")

    assert job.read_rows()["duration"].between(0.3, 3).all()


def test_numeric_manifest_column_is_a_variable_beside_audio_features(
    run_job, manifest, write_manifest, estimator_spy
):
    run_job(*write_manifest(manifest), *estimator_spy.arguments, "pair.y=age")

    (data,) = estimator_spy.inputs
    assert (data.x.dtypes.tolist(), data.y.dtypes.tolist()) == (["float64"], ["int64"])
    assert data.y["age"].tolist() == manifest["age"].tolist()


@pytest.mark.usefixtures("real_report")
def test_uneven_loss_of_recordings_is_counted_by_class_and_names_the_population(
    run_job, manifest, write_manifest
):
    patients = manifest.query("diagnosis == 'patient'")
    for path in patients["path"][:20]:
        write_silence(path)
    manifest["age"] = manifest["age"].mask(manifest.index.isin(patients.index[20:24]))

    job = run_job(*write_manifest(manifest), "covariates=[age]")

    assert (job["dropped"], job["dropped_by_class"]) == (24, {"patient": 24})
    assert job["class_counts"] == {"diagnosis": {"control": 64, "patient": 40}}
    assert job["losses"]["diagnosis"] == {"patient": 24}
    assert "38% of patient" in job["population"]
    assert job["population"] in job["sentence"]
    assert sum(entry["reason"] == "has no age" for entry in job["skipped"]) == 4


def test_combination_is_the_row_weighted_mean_of_its_corpora(run_job, mock_corpora):
    common = (f"data_root={mock_corpora}", "samples=100", *PAIR)
    job = run_job("datasets=ravdess_l2arctic_uaspeech", *common)
    strata = pd.DataFrame(job["strata"]).T

    assert job["synthetic"]
    assert job["speakers"] == strata["speakers"].sum()
    assert strata.loc["uaspeech", "mi"] == run_job("datasets=uaspeech", *common)["mi"]
    assert job["mi"] == pytest.approx(np.average(strata["mi"], weights=strata["rows"]), abs=0.03)


def test_corpora_without_the_label_are_left_out_and_named(run_job, mock_corpora):
    job = run_job(
        *("datasets=ravdess_l2arctic_uaspeech", f"data_root={mock_corpora}", "samples=100"),
        *(*PAIR, "pair.y=label:emotion"),
    )
    assert [corpus["name"] for corpus in job["corpora"]] == ["ravdess"]
    assert any("uaspeech is left out" in note for note in job["notes"])


def test_pattern_that_gives_every_file_one_speaker_is_refused(
    run_job, audio_directory, directory_arguments
):
    for path in audio_directory.rglob("*.wav"):
        path.rename(path.with_name(f"AH_{path.name}"))
    with pytest.raises(InputError, match="Every row has the speaker 'AH'"):
        run_job(*directory_arguments, "pattern=*/@speaker@_*")
