import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile

from mi_lightning import extract
from mi_lightning.errors import InputError
from mi_lightning.features import clip_reader
from mi_lightning.features.provenance import build_recording_notes, describe_analysis
from mi_lightning.features.settings import FeatureSettings


def test_every_unusable_file_has_row_and_problem(tmp_path, synthesize_vowel, write_audio, capfd):
    for name, content in {
        "empty.wav": b"",
        "text.wav": b"hi" * 900,
        "text.mp3": b"hi" * 900,
    }.items():
        (tmp_path / name).write_bytes(content)
    flac = write_audio("cut.flac", synthesize_vowel())
    flac.write_bytes(flac.read_bytes()[:5000])
    problems = {
        tmp_path / "absent.wav": "does not exist",
        tmp_path: "is not a file",
        tmp_path / "empty.wav": "is empty",
        write_audio("header.wav", np.zeros(0)): "is empty",
        tmp_path / "text.wav": "not an audio file",
        tmp_path / "text.mp3": "not an audio file",
        flac: "is truncated",
        write_audio("zeros.wav", np.zeros(16000)): "is silent",
        write_audio("offset.wav", np.full(16000, 0.3)): "is silent",
        write_audio("short.wav", synthesize_vowel(seconds=0.05)): "too short",
        write_audio("two.wav", np.array([0.5, -0.5] * 2), 48000): "too short",
        write_audio("click.wav", np.eye(1, 16000, 8000)[0] / 2): "too short",
        write_audio("nan.wav", np.r_[synthesize_vowel(), np.nan], subtype="FLOAT"): "not numbers",
        write_audio("slow.wav", synthesize_vowel(), 4000): "4000 Hz",
    }
    table = extract([*problems, write_audio("Größe é/a b.wav", synthesize_vowel())], workers=1)
    for path, problem in problems.items():
        assert problem in table.problem[str(path)]
    assert table.iloc[:-1, :-1].isna().all(axis=None)
    assert table.iloc[-1].isna().tolist() == [False] * (table.shape[1] - 1) + [True]
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(15))
def test_unusual_signals_give_finite_or_missing_values_without_warnings(
    synthesize_vowel, write_audio, seed
):
    rng = np.random.default_rng(seed)
    generators = [
        lambda n: np.zeros(n),
        lambda n: rng.normal(0, 0.2, n),
        lambda n: np.sin(np.arange(n) * rng.uniform(0.01, 3)),
        lambda n: np.sign(np.sin(np.arange(n) * rng.uniform(0.02, 0.3))),
        lambda n: (np.arange(n) % rng.integers(30, 400) == 0) * 1.0,
        lambda n: synthesize_vowel(rng.uniform(45, 700), seconds=n / 16000),
    ]
    parts = [generators[k](rng.integers(400, 2500)) for k in rng.integers(6, size=1 + seed % 4)]
    row = extract([write_audio("a.wav", np.concatenate(parts))]).iloc[0]
    values = row.drop("problem").astype(float)
    assert not np.isinf(values).any()
    assert values.isna().any() == pd.notna(row.problem)


def test_noise_has_spectral_but_no_voice_features(write_audio):
    row = extract([write_audio("a.wav", np.random.default_rng(0).normal(0, 0.1, 32000))]).iloc[0]
    assert row.problem == "has no voiced speech"
    assert row[["f0_mean", "jitter_local", "hnr", "f1_mean", "h1_h2", "speaking_rate"]].isna().all()
    assert row.centroid_mean == pytest.approx(4000, rel=0.02)
    assert row.rms_mean == pytest.approx(0.1, rel=0.02)


def test_truncated_wav_has_problem(synthesize_vowel, write_audio):
    path = write_audio("a.wav", synthesize_vowel())
    path.write_bytes(path.read_bytes()[:16045])
    row = extract([path], ["f0_mean", "duration"]).iloc[0]
    assert row[["f0_mean", "duration"]].isna().all()
    assert "is truncated" in row.problem


def test_digest_is_independent_of_container(tmp_path, synthesize_vowel, write_audio, extract_clips):
    wav = write_audio("a.wav", synthesize_vowel())
    samples = soundfile.read(wav, dtype="int16")[0]
    copies = [write_audio("b.flac", samples), write_audio("stereo.wav", np.c_[samples, samples])]
    table = extract_clips([wav, wav, *copies, write_audio("other.wav", synthesize_vowel(121))])
    assert pd.factorize(table.digest)[0].tolist() == [0, 0, 0, 0, 1]
    assert table.index.tolist() == [0, -1, -2, -3, -4]


def test_time_ranges_of_one_file_are_measured_separately(
    synthesize_vowel, write_audio, extract_clips
):
    path = write_audio("a.wav", np.r_[synthesize_vowel(100), synthesize_vowel(200)])
    table = extract_clips([path] * 3, start=[0, 1, 5], end=[1, np.nan, 6])
    assert table.f0_mean.tolist() == pytest.approx([100, 200, np.nan], rel=0.01, nan_ok=True)
    assert "lasts 2.00 s" in table.problem.iloc[2]
    assert "in seconds" in extract_clips([path], start=[0], end=[16000]).problem.item()


def test_lowest_rate_sets_common_bandwidth_with_warning(synthesize_vowel, write_audio):
    voice = synthesize_vowel([110, 130], noise=0.1)
    paths = [write_audio(f"{rate}.wav", voice, rate) for rate in (8000, 44100)]
    with pytest.warns(UserWarning, match="up to 4000 Hz"):
        table = extract(paths, ["centroid_mean", "mfcc1", "hnr", "f3_mean", "alpha_ratio"])
    np.testing.assert_allclose(*table.drop(columns="problem").to_numpy(), rtol=0.01)
    assert "8000, 44100 Hz" in table.attrs["remarks"][0]
    assert "under 4000 Hz" in table.attrs["remarks"][1]
    analysis = describe_analysis(FeatureSettings(), 8000, None)
    limits = [analysis[key] for key in ("formant_count", "formant_ceiling", "spectrum_ceiling")]
    assert limits == [3.5, 3850, 3700]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("defect", ["silent", "short", "unvoiced", "truncated"])
def test_rejected_file_does_not_set_bandwidth(synthesize_vowel, write_audio, defect):
    noise = np.random.default_rng(0).normal(0, 0.1, 16000)
    samples = {"silent": 0 * noise, "short": synthesize_vowel(seconds=0.05), "unvoiced": noise}
    rejected = write_audio("8k.wav", samples.get(defect, synthesize_vowel()), 8000)
    if defect == "truncated":
        rejected.write_bytes(rejected.read_bytes()[:9000])
    accepted = write_audio("16k.wav", synthesize_vowel(noise=0.1))
    columns = ["f0_mean", "centroid_mean"]
    table = extract([accepted, rejected], columns)
    pd.testing.assert_frame_equal(table.iloc[:1], extract([accepted], columns))
    assert table.iloc[1].isna().tolist() == [True, True, False]
    assert table.attrs["remarks"] == []


def test_speaker_settings_override_corpus_settings(synthesize_vowel, write_audio, extract_clips):
    settings = FeatureSettings(
        corpora={"men": {"formant_ceiling": 5000, "pitch_ceiling": 300}},
        speakers={"01": {"pitch_ceiling": 600}},
    )
    paths = [write_audio("a.wav", synthesize_vowel(400))] * 3
    table = extract_clips(
        paths, settings=settings, corpus=["x", "men", "men"], speaker=["1", "1", "01"]
    )
    assert table.formant_ceiling.tolist() == [5500, 5000, 5000]
    assert table.f0_mean.tolist() == pytest.approx([400, 200, 400], rel=0.01)


def test_notes_report_clipping_and_octave_jumps(synthesize_vowel, write_audio, extract_clips):
    alternating = np.concatenate([synthesize_vowel(f0, seconds=0.2) for f0 in [120, 210] * 4])
    table = extract_clips(
        [
            write_audio("a.wav", (9 * synthesize_vowel()).clip(-1, 1)),
            write_audio("b.wav", alternating),
        ]
    )
    assert table.problem.isna().all()
    clipping, jumps = build_recording_notes(table)
    assert "Clipping affects 1 of 2" in clipping
    assert "in 1 of 2" in jumps


def test_long_clip_averages_its_chunks(monkeypatch, synthesize_vowel, write_audio):
    monkeypatch.setattr(clip_reader, "MAX_UNSPLIT_SECONDS", 2)
    monkeypatch.setattr(clip_reader, "CHUNK_SECONDS", 1)
    path = write_audio(
        "a.wav", np.r_[synthesize_vowel(100), np.zeros(16000), synthesize_vowel(200)]
    )
    row = extract([path], ["f0_mean", "duration", "f0_contour1"]).iloc[0]
    assert (row.f0_mean, row.duration) == pytest.approx((150, 2), rel=0.01)
    assert "too long for a contour" in row.problem


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: extract([], ["sorce"]), "Did you mean source"),
        (lambda: extract([], settings=FeatureSettings(sets={"a": ["hnrr"]}), sets="a"), "mean hnr"),
        (lambda: extract([], workers=0), "workers is 0"),
        (lambda: FeatureSettings(pitch_floor=800), "pitch_ceiling is 700"),
        (lambda: FeatureSettings(speakers={"a": {"pitch_flor": 1}}), "mean pitch_floor"),
    ],
)
def test_invalid_names_and_values_raise_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_no_paths_give_empty_table():
    assert extract([], "source").shape == (0, 10)


def test_script_needs_no_main_guard_and_cached_run_imports_no_analyzer(tmp_path, vowel_paths):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys\n"
        "from mi_lightning import extract\n"
        "table = extract(sys.argv[2:], cache_dir=sys.argv[1], workers=2)\n"
        "slow = 'torch pytorch_lightning parselmouth librosa numba opensmile joblib av'.split()\n"
        "print(round(table.f0_mean.iloc[-1]), *sorted({*slow} & {*sys.modules}))\n"
    )
    command = [sys.executable, script, tmp_path / "cache é", *vowel_paths]
    runs = [subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2)]
    assert [(run.stdout, run.stderr) for run in runs] == [("190 av joblib\n", ""), ("190\n", "")]
    pooled = extract(vowel_paths, cache_dir=tmp_path / "cache é")
    pd.testing.assert_frame_equal(
        pooled, extract(vowel_paths, cache_dir=tmp_path / "serial", workers=1), check_exact=True
    )


def test_relative_paths_follow_working_directory(tmp_path, vowel_paths, monkeypatch):
    extract(vowel_paths, "f0_mean", tmp_path / "first", workers=2)
    monkeypatch.chdir(tmp_path)
    assert (
        extract([path.name for path in vowel_paths], "f0_mean", "next", workers=2)
        .problem.isna()
        .all()
    )


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "nist"])
def test_truncated_or_corrupt_file_has_value_or_problem(
    tmp_path, synthesize_vowel, write_audio, suffix, capfd, extract_clips
):
    whole = write_audio(f"whole.{suffix}", synthesize_vowel(seconds=2, noise=0.1)).read_bytes()
    variants = [whole[: len(whole) * eighths // 8] for eighths in range(1, 8)]
    variants += [
        whole[:offset] + fill * 4 + whole[offset + 4 :]
        for offset in range(4, 48, 3)
        for fill in (b"\0", b"\x7f")
    ]
    paths = [tmp_path / f"{i}.{suffix}" for i in range(len(variants))]
    for path, content in zip(paths, variants, strict=True):
        path.write_bytes(content)
    table = extract_clips(paths)
    assert (table.f0_mean.isna() == table.problem.notna()).all()
    assert table.problem.iloc[:7].notna().all()
    assert capfd.readouterr() == ("", "")
