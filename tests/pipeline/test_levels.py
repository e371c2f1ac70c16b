"""level=segment and level=frame, on vowels and tokens whose value at every time is known."""

import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import parselmouth
import pytest
import soundfile
from scipy import signal

from mi_lightning.errors import InputError
from mi_lightning.features import clip_reader
from mi_lightning.report.methods import build_methods
from mi_lightning.report.runs import read_job

RATE = 16000
FORMANTS = {"i": (300, 2300, 3000), "I": (450, 1900, 2600), "a": (750, 1200, 2500)}
# Both ends are silent, and the second vowel lasts 40 ms.
EDGES = [0, 0.2, 0.4, 0.44, 0.6, 0.8, 1.0]
PHONES = ["sil", "i", "a", "I", "a", "sil"]
CODES = {"sil": 0, "i": 1, "I": 2, "a": 3}


def get_phones(times):
    return np.array(PHONES)[np.searchsorted(EDGES, times, side="right") - 1]


def compute_f0(times, speaker_index):
    return 100 + 3 * speaker_index + 30 * times


def synthesize_vowels(speaker_index, rng):
    times = np.arange(RATE) / RATE
    phase = np.cumsum(compute_f0(times, speaker_index)) / RATE
    pulses = sum(np.cos(2 * np.pi * harmonic * phase) / harmonic for harmonic in range(1, 45))
    samples = np.zeros(RATE)
    for phone, formants in FORMANTS.items():
        vowel = pulses
        for frequency in (*formants, 3700, 4700):
            pole = np.exp(np.pi * (-90 + 2j * frequency) / RATE)
            vowel = signal.lfilter([1], np.poly([pole, pole.conjugate()]), vowel)
        samples += (get_phones(times) == phone) * vowel / vowel.std()
    return 0.1 * samples + rng.normal(0, 1e-4, RATE)


@pytest.fixture(scope="module")
def vowel_files(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("vowels"), np.random.default_rng(0)
    phones, words = [], []
    for speaker_index in range(6):
        (directory / f"s{speaker_index}").mkdir()
        for take in range(4 if speaker_index == 0 else 2):
            key = f"s{speaker_index}/{take}"
            samples = synthesize_vowels(speaker_index, rng)
            soundfile.write(directory / f"{key}.wav", samples, RATE)
            intervals = zip(pairwise(EDGES), PHONES, strict=True)
            phones += [f"{key} 1 {a} {b - a:.2f} {phone}\n" for (a, b), phone in intervals]
            words += [f"{key} 1 0.2 0.24 first\n", f"{key} 1 0.44 0.36 second\n"]
    (directory / "phones.ctm").write_text("".join(phones))
    (directory / "words.ctm").write_text("".join(words))
    return directory


@pytest.fixture
def vowels(vowel_files, tmp_path):
    return shutil.copytree(vowel_files, tmp_path / "vowels")


@pytest.fixture
def run_vowel_job(run_job, vowels, estimator_spy):
    data = ("datasets=folder", f"path={vowels}", "pattern=@speaker@/*", "workers=1")
    return lambda *arguments: run_job(
        *data, "published=false", *estimator_spy.arguments, *arguments
    )


@pytest.fixture
def save_sequences(vowels):
    """Save `compute(frame centers)` for each recording, and return the argument that reads it."""

    def save_sequences(name, compute, frame_rate, /, **extra):
        array = compute((np.arange(frame_rate) + 0.5) / frame_rate)
        keys = [f"{path.parent.name}/{path.stem}" for path in vowels.rglob("*.wav")]
        np.savez(vowels.parent / f"{name}.npz", **dict.fromkeys(keys, array), **extra)
        return f"embeddings.{name}={vowels.parent / name}.npz"

    return save_sequences


def get_midpoints(rows):
    return ((rows["start"] + rows["end"]) / 2).to_numpy()


def test_segments_of_40_ms_are_measured_and_phones_keep_their_case(run_vowel_job):
    arguments = (
        "pair.x=[formants,midpoint_formants,f0_mean,duration]",
        "pair.y=label:phone",
        "where.phone=[I,a]",
    )
    job = run_vowel_job("level=segment", "tier=phones", *arguments)
    rows = job.read_rows()
    assert rows["phone"].tolist() == ["a", "I", "a"] * 14
    assert rows["word"].tolist() == ["first", "second", "second"] * 14
    assert rows["duration"].tolist() == pytest.approx([0.04, 0.16, 0.2] * 14)
    expected = np.array(rows["phone"].map(FORMANTS).tolist())
    np.testing.assert_allclose(rows[["f1_mid", "f2_mid", "f3_mid"]], expected, rtol=0.1)
    # The windows of the outer frames cover the neighbors too, which dominates a 40 ms vowel's mean.
    is_long = rows["duration"] > 0.1
    means = rows.loc[is_long, ["f1_mean", "f2_mean", "f3_mean"]]
    np.testing.assert_allclose(means, expected[is_long], rtol=0.1)
    f0 = compute_f0(get_midpoints(rows), rows["speaker"].str[1].astype(int))
    np.testing.assert_allclose(rows["f0_mean"], f0, rtol=0.04)
    assert (job["level"], job["sequence"], job["corpora"][0]["recordings"]) == (
        "segment",
        "recording",
        14,
    )
    assert "one labeled interval of the phones tier" in build_methods(read_job(job.directory)).text


def compute_praat_errors(rows, directory):
    """Return the absolute differences from "Get value at time" on the unprocessed files, in Hz."""
    errors = []
    for path, segments in rows.groupby("path"):
        formant = parselmouth.Sound(str(directory / path)).to_formant_burg(0.01)
        expected = [
            [formant.get_value_at_time(n, t) for n in (1, 2, 3)] for t in get_midpoints(segments)
        ]
        errors.append(np.abs(segments[["f1_mid", "f2_mid", "f3_mid"]].to_numpy() - expected))
    return np.vstack(errors)


MIDPOINT_ARGUMENTS = "level=segment", "task=extract", "sets=midpoint_formants"


@pytest.mark.parametrize(("columns", "is_noted"), [("midpoint_formants", True), ("pitch", False)])
def test_low_formant_ceiling_is_noted_for_segments(run_vowel_job, monkeypatch, columns, is_noted):
    # The first quartile of F0 is 3 Hz higher for each speaker, from about 115 Hz.
    monkeypatch.setattr("mi_lightning.features.formant_ceiling.CHILD_F0_HZ", 122.5)
    job = run_vowel_job("level=segment", "tier=phones", f"pair.x={columns}", "pair.y=label:phone")

    assert any("child's in 6 of 14" in note for note in job["notes"]) == is_noted


def test_midpoint_formants_agree_with_praat(run_vowel_job, vowels):
    rows = run_vowel_job(*MIDPOINT_ARGUMENTS, "tier=phones", "where.phone=[i,I,a]").read_rows()
    assert compute_praat_errors(rows, vowels).max() < 2


def test_midpoint_formants_of_timit_agree_with_praat(run_job, shared):
    directory = shared / "corpora/timit"
    data = "datasets=folder", f"path={directory}", "pattern=@speaker@/*", "workers=1"
    selection = "tier=phones", "where.phone=[iy,ih,aa,ax]", "recordings=16"
    errors = compute_praat_errors(
        run_job(*data, *MIDPOINT_ARGUMENTS, *selection).read_rows(), directory
    )
    assert len(errors) > 50
    assert np.quantile(errors, 0.95) < 2


def test_manifest_rows_are_segments_of_their_file(run_job, run_vowel_job, vowels):
    aligned = run_vowel_job(*MIDPOINT_ARGUMENTS, "tier=phones", "where.phone=a").read_rows()
    aligned[["path", "speaker", "start", "end"]].to_csv(vowels / "list.csv", index=False)
    listed = run_job(
        "datasets=manifest", f"path={vowels}/list.csv", *MIDPOINT_ARGUMENTS
    ).read_rows()
    columns = ["recording", "start", "f1_mid", "f2_mid"]
    pd.testing.assert_frame_equal(listed[columns], aligned[columns])


def test_utterances_of_one_file_take_only_their_own_intervals(run_job, vowels):
    spans = [(0.1, 0.44), (0.44, 0.9)]
    rows = [(f"s{index}/0.wav", f"s{index}", *span) for index in range(2) for span in spans]
    table = pd.DataFrame(rows, columns=["path", "speaker", "start", "end"]).assign(phone="555")
    table.to_csv(vowels / "list.csv", index=False)
    data = "datasets=manifest", f"path={vowels}/list.csv", "tier=phones", "where.phone=[i,I,a]"
    rows = run_job(*data, *MIDPOINT_ARGUMENTS).read_rows()
    assert rows.groupby("recording")["phone"].sum().tolist() == ["ia", "Ia"] * 2
    np.testing.assert_allclose(rows["f2_mid"], [FORMANTS[p][1] for p in rows["phone"]], rtol=0.1)


def test_frames_of_different_rates_are_joined_by_time(run_vowel_job, save_sequences, estimator_spy):
    slow = save_sequences("slow", lambda times: np.column_stack([times, -times]), 25)
    fast = save_sequences("fast", lambda times: times, 200)
    rates = "frame_rate=200", "frame_rates.slow=25"
    pair = "pair.x=[pitch,slow,fast]", "pair.y=label:phone"
    job = run_vowel_job("level=frame", "tier=phones", slow, fast, *rates, *pair)
    rows = job.read_rows()
    times = get_midpoints(rows)
    assert job["frame_rate"] == 25
    np.testing.assert_allclose(rows["slow[0]"], times)
    np.testing.assert_allclose(rows["fast[0]"], times, atol=0.0026)
    assert rows["phone"].tolist() == get_phones(times + 1e-9).tolist()
    errors = rows["f0"] - compute_f0(times, rows["speaker"].str[1].astype(int))
    # An offset of one 10 ms frame would add 0.3 Hz.
    assert errors.abs().median() < 0.1
    assert "most often f0, which needs voicing" in " ".join(job["notes"])
    assert job["dropped_by_class"]["sil"] > 100
    (data,) = estimator_spy.inputs
    assert data.sequences.tolist() == pd.factorize(rows["recording"])[0].tolist()
    assert data.sequences.is_monotonic_increasing
    assert (rows.groupby("recording")["start"].diff().dropna() > 0).all()


def test_chunks_of_a_long_recording_keep_their_times(run_vowel_job, monkeypatch, tmp_path):
    monkeypatch.setattr(clip_reader, "MAX_UNSPLIT_SECONDS", 0.5)
    monkeypatch.setattr(clip_reader, "CHUNK_SECONDS", 0.5)
    arguments = "pair.x=f0", "pair.y=label:speaker", f"cache_dir={tmp_path}/cache"
    rows = run_vowel_job("level=frame", *arguments).read_rows()
    expected = compute_f0(get_midpoints(rows), rows["speaker"].str[1].astype(int))
    is_late = rows["start"] > 0.5
    assert is_late.sum() > 200
    assert (rows["f0"] - expected)[is_late].abs().median() < 0.1


def test_frames_are_sampled_evenly_over_speakers(run_vowel_job):
    arguments = "level=frame", "pair.x=formants", "pair.y=pitch", "samples=300"
    first, second = run_vowel_job(*arguments), run_vowel_job(*arguments)
    assert first.read_rows()["speaker"].value_counts().tolist() == [50] * 6
    assert first.read_rows()["id"].is_unique
    assert first["fingerprint"] == second["fingerprint"]


def test_unusable_recordings_are_skipped_with_their_cause(run_vowel_job, vowels):
    shutil.copy(vowels / "s1/0.wav", vowels / "s1/1.wav")
    shutil.copy(vowels / "s1/0.wav", vowels / "s1/unaligned.wav")
    soundfile.write(vowels / "s2/0.wav", np.zeros(RATE), RATE)
    soundfile.write(vowels / "s3/0.wav", soundfile.read(vowels / "s3/0.wav")[0][: RATE // 2], RATE)
    job = run_vowel_job("level=frame", "tier=phones", "pair.x=energy", "pair.y=label:phone")
    reasons = {item["path"]: item["reason"] for item in job["skipped"]}
    assert reasons.pop("s1/unaligned.wav").startswith("has no alignment")
    assert reasons.pop("s3/0.wav").startswith("lasts 0.50 s, but is aligned up to 1.00 s")
    assert reasons == {"s1/1.wav": "is the same audio as s1/0.wav", "s2/0.wav": "is silent"}
    assert job["rows"] == 11 * 100


def compute_codebooks(times):
    codes = np.array([CODES[phone] for phone in get_phones(times)])
    return np.column_stack([codes + 2000, np.where(times < 0.9, 7, -100)])


def test_codebooks_reach_the_estimator_as_labels(run_vowel_job, save_sequences, estimator_spy):
    tokens = save_sequences("codes", compute_codebooks, 50, frame_rate=50)
    job = run_vowel_job("level=frame", "tier=phones", tokens, "pair.x=codes", "pair.y=label:phone")
    (data,) = estimator_spy.inputs
    assert data.x.dtypes.astype(str).to_dict() == {"codes[0]": "category", "codes[1]": "category"}
    assert (data.x["codes[0]"].astype(int) - 2000).tolist() == data.y["phone"].map(CODES).tolist()
    assert len(data.x) == 14 * 45
    assert list(job["class_counts"]) == ["phone"]


def test_tokens_and_a_ctm_file_need_no_audio(run_job, vowels, save_sequences):
    tokens = save_sequences("codes", lambda times: compute_codebooks(times)[:, 0], 50)
    paths = sorted(vowels.rglob("*.wav"))
    speakers = [path.parent.name for path in paths]
    ids = [f"{path.parent.name}/{path.stem}" for path in paths]
    pd.DataFrame({"id": ids, "speaker": speakers}).to_csv(vowels / "table.csv", index=False)
    data = "datasets=table", f"path={vowels}/table.csv", tokens, "frame_rate=50"
    job = run_job(*data, "level=frame", "tier=phones", "pair.x=codes", "pair.y=label:phone")
    fractions = np.array([0.4, 0.2, 0.16, 0.24])
    assert job["mi"] == pytest.approx(-fractions @ np.log(fractions), abs=0.03)


@pytest.mark.parametrize("level", ["utterance", "segment"])
def test_pooling_gives_the_mean_and_the_deviation(run_vowel_job, save_sequences, level):
    embedding = save_sequences("v", lambda times: np.column_stack([times, 2 * times]), 100)
    tier = ["tier=words", "frame_rate=100"] if level == "segment" else []
    pair = "pair.x=v", "pair.y=label:speaker"
    rows = run_vowel_job(f"level={level}", *tier, embedding, "pooling=mean_std", *pair).read_rows()
    starts, ends = rows["start"].fillna(0), rows["end"].fillna(1)
    np.testing.assert_allclose(rows["v[1]"], starts + ends)
    np.testing.assert_allclose(rows["v_std[0]"], np.sqrt(((ends - starts) ** 2 - 0.01**2) / 12))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["level=frame"], "frame_rate=50"),
        (["level=frame", "frame_rate=75"], "50 per second and not 75"),
        (["level=frame", "frame_rate=0"], "frames per second"),
        ([], "set level=frame"),
        (["level=frame", "frame_rate=50", "given=word"], "Add tier=words"),
        (["tier=phones"], "needs level=segment or level=frame"),
        (["level=segment", "frame_rate=50"], "Set tier=phones"),
        (["level=frame", "frame_rate=50", "tier=phones", "where.phone=A"], "Letter case counts"),
        (["level=frame", "frame_rate=50", "tier=tones"], "Set tier to one of: phone, word"),
    ],
)
def test_invalid_settings_name_the_remedy(run_vowel_job, save_sequences, arguments, message):
    tokens = save_sequences("codes", compute_codebooks, 50)
    with pytest.raises(InputError, match=message):
        run_vowel_job(tokens, "pair.x=codes", "pair.y=label:speaker", *arguments)


def test_speaker_information_of_unrelated_tracks_is_zero(run_job, tmp_path):
    """Each recording has its own offset, which would name the speaker if frames were held out."""
    rng = np.random.default_rng(0)
    ids = [f"r{index}" for index in range(60)]
    np.savez(
        tmp_path / "v.npz",
        **{key: rng.normal(size=4) + 0.2 * rng.normal(size=(30, 4)) for key in ids},
    )
    speakers = [f"s{index % 10}" for index in range(60)]
    pd.DataFrame({"id": ids, "speaker": speakers}).to_csv(tmp_path / "t.csv", index=False)
    data = "datasets=table", f"path={tmp_path}/t.csv", f"embeddings.v={tmp_path}/v.npz"
    job = run_job(*data, "level=frame", "frame_rate=50", "pair.x=v", "pair.y=label:speaker")
    assert job["verdict"] != "dependent"
    assert job["mi"] < 0.2


def test_layers_match_the_models_own_frames(run_vowel_job, vowels, tmp_path, estimator_spy):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "conv_dim": [8] * 7}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_conv_pos_embedding_groups": 1}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**sizes, **counts)).eval()
    model.save_pretrained(tmp_path / "model")
    samples = soundfile.read(vowels / "s1/0.wav", dtype="float32")[0]
    with torch.no_grad():
        inputs = torch.tensor((samples - samples.mean()) / samples.std())[None]
        expected = model(inputs, output_hidden_states=True).hidden_states[1][0].numpy()

    arguments = f"model={tmp_path}/model", "device=cpu", "tier=phones"
    job = run_vowel_job("+experiment=layers", "level=frame", "samples=240", *arguments)
    pairs = [(each["x"], each["y"]) for each in job["estimates"]]
    assert pairs == [
        (f"layer:{n}", f"label:{y}") for n in (0, 1) for y in ("phone", "word", "speaker")
    ]
    rows = job.read_rows().query("recording == 's1/0.wav' and phone != 'sil'")
    frames = expected[(rows["start"] * 50).round().astype(int)]
    np.testing.assert_allclose(rows.filter(like="layer1["), frames, atol=0.05)

    pair = "pair.x=layer:1", "pair.y=label:phone", "pooling=mean_std"
    job = run_vowel_job("level=segment", *arguments, *pair)
    row = job.read_rows().query("recording == 's1/0.wav' and phone == 'i'")
    moments = np.append(expected[10:20].mean(axis=0), expected[10:20].std(axis=0))
    np.testing.assert_allclose(row.filter(like="layer1").iloc[0], moments, atol=0.05)


@pytest.fixture
def run_aligned_job(run_job, tmp_path):
    """Run on 40 recordings without audio. `labels` has a row of 0.1 s intervals for each."""

    def run_aligned_job(tier, labels, arrays, *arguments):
        ids = [f"r{index}" for index in range(len(labels))]
        lines = (
            f"{key} 1 {position / 10} 0.1 {label}\n"
            for key, row in zip(ids, labels, strict=True)
            for position, label in enumerate(row)
        )
        (tmp_path / f"{tier}.ctm").write_text("".join(lines))
        np.savez(tmp_path / "v.npz", frame_rate=50, **dict(zip(ids, arrays, strict=True)))
        speakers = [f"s{index % 10}" for index in range(len(ids))]
        pd.DataFrame({"id": ids, "speaker": speakers}).to_csv(tmp_path / "t.csv", index=False)
        data = "datasets=table", f"path={tmp_path}/t.csv", f"embeddings.v={tmp_path}/v.npz"
        return run_job(*data, "level=frame", f"tier={tier}", "pair.x=v", *arguments)

    return run_aligned_job


def test_each_codebook_is_reported_with_its_own_information(run_aligned_job, real_report):
    rng = np.random.default_rng(0)
    phones = rng.integers(12, size=(40, 30))
    frames = phones.repeat(5, axis=1)
    # The first codebook names the phone, the second its parity, and the third nothing.
    noise = rng.integers(12, size=(3, *frames.shape))
    stack = np.stack([12 * frames + noise[0], 12 * (frames % 2) + noise[1], noise[2]], axis=-1)
    job = run_aligned_job("phones", phones, stack, "pair.y=label:phone")
    values = {name: each["mi"] for name, each in job["codebooks"].items()}
    assert values == pytest.approx({"v[0]": np.log(12), "v[1]": np.log(2), "v[2]": 0}, abs=0.05)
    assert job["normalized_mi"] == pytest.approx(1, abs=0.02)
    assert "Each codebook alone" in (job.directory / "report.html").read_text()


def test_words_that_occur_once_are_merged_and_add_no_information(run_aligned_job):
    rng = np.random.default_rng(0)
    words = np.where(rng.random((40, 10)) < 0.5, rng.integers(3, size=(40, 10)), -1)
    words[words < 0] = 100 + np.arange((words < 0).sum())
    vectors = rng.normal(size=(40, 10, 6)).repeat(5, axis=1) + rng.normal(0, 0.1, (40, 50, 6))
    job = run_aligned_job("words", words, vectors, "pair.y=label:word")
    assert sorted(job["merged_classes"]["word"]) == sorted(map(str, words[words >= 100]))
    assert job["mi"] < 0.05
    assert job.read_rows()["word"].nunique() == len(np.unique(words))
