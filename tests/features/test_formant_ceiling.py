"""The per-speaker formant ceiling, on voices of known formants and on children."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from mi_lightning import extract
from mi_lightning.audio import resample_audio
from mi_lightning.errors import InputError
from mi_lightning.features.formant_ceiling import (
    CANDIDATE_CEILINGS,
    MISMATCH_COLUMNS,
    ROUGHNESS_COLUMNS,
    STEP_COUNT_COLUMN,
    choose_ceilings,
    encode_speakers,
    select_search_clips,
)
from mi_lightning.features.settings import FeatureSettings

ADAPTED = FeatureSettings(adapt_formant_ceiling=True)
FORMANT_MEANS = ["f1_mean", "f2_mean", "f3_mean"]
# F1 to F3 of four vowels, for a tract of 17.5 cm.
VOWELS = np.array([[400, 2000, 2600], [700, 1150, 2450], [550, 1800, 2500], [450, 950, 2350]])


def synthesize_voice(scale, f0, seed=0):
    """Concatenate `VOWELS`, with all resonances multiplied by `scale`."""
    rng, rate, vowels = np.random.default_rng(seed), 48000, []
    for formants in VOWELS:
        f0_track = f0 * rng.uniform(0.9, 1.1) * np.linspace(1.05, 0.95, rate // 4)
        harmonics = np.arange(1, int(7900 / f0_track.max()))
        phases = np.outer(2 * np.pi * np.cumsum(f0_track) / rate, harmonics)
        samples = np.sin(phases) @ (1 / harmonics) + rng.normal(0, 0.01, len(f0_track))
        for frequency in scale * np.r_[formants, np.arange(3500, 23000 / scale, 1000)]:
            radius = np.exp(-np.pi * min(250, 50 + frequency / 30) / rate)
            poles = [1, -2 * radius * np.cos(2 * np.pi * frequency / rate), radius**2]
            samples = lfilter([sum(poles)], poles, samples)
        samples = resample_audio(samples, rate, 16000)
        vowels.append(0.05 * samples / samples.std() * np.hanning(len(samples)) ** 0.3)
    return np.concatenate(vowels)


@pytest.mark.parametrize(
    ("scale", "f0"), [(0.92, 105), (1.0, 230), (1.17, 200), (1.35, 140), (1.5, 280)]
)
def test_adapted_ceiling_recovers_known_formants(scale, f0, write_audio):
    path = write_audio("a.wav", synthesize_voice(scale, f0))
    table = extract(path, FORMANT_MEANS, settings=ADAPTED)
    assert table.iloc[0, :3].tolist() == pytest.approx(scale * VOWELS.mean(axis=0), rel=0.06)
    assert table.attrs["formant_ceilings"][str(path)] == pytest.approx(5000 * scale, rel=0.1)
    assert table.attrs["remarks"] == []


def test_adapted_ceiling_of_noisy_child_voice_is_not_the_highest(write_audio):
    """Noise takes poles from the formants, so 8,000 Hz skips F2 although the tract is short."""
    samples = synthesize_voice(1.35, 260)
    samples += np.random.default_rng(0).normal(0, samples.std() / 20, len(samples))
    path, expected = write_audio("a.wav", samples), 1.35 * VOWELS[:, 1].mean()
    adapted, highest = (
        extract(path, "f2_mean", settings=settings)["f2_mean"].item()
        for settings in (ADAPTED, FeatureSettings(formant_ceiling=8000))
    )
    assert adapted == pytest.approx(expected, rel=0.06)
    assert highest > 1.15 * expected


def test_child_voice_under_adult_ceiling_has_remark(write_audio):
    voices = {"child": (1.5, 290), "woman": (1.15, 210)}
    child, woman = (write_audio(f"{name}.wav", synthesize_voice(*v)) for name, v in voices.items())
    table = extract([child, woman], "formants")
    assert table["f2_mean"].iloc[0] < 0.85 * 1.5 * VOWELS[:, 1].mean()
    assert "in 1 of 2 clips, so the formant ceiling may be too low" in table.attrs["remarks"][0]

    raised = FeatureSettings(speakers={"a": {"formant_ceiling": 7500}})
    for table in [
        extract(child, "source"),
        extract(child, "formants", settings=raised, speakers=["a"]),
        # One high-pitched clip of an adult is a raised voice.
        extract([child, woman], "formants", speakers=["a", "a"]),
    ]:
        assert table.attrs["remarks"] == []


def test_short_tract_with_womans_f0_has_remark(write_audio):
    child = write_audio("child.wav", synthesize_voice(1.28, 225))
    assert "ceiling may be too low" in extract(child, "f2_mean").attrs["remarks"][0]
    for name, voice in {"woman": (1.12, 225), "low_f0": (1.28, 140)}.items():
        path = write_audio(f"{name}.wav", synthesize_voice(*voice))
        assert extract(path, "f2_mean").attrs["remarks"] == []


def test_f3_decides_among_equally_smooth_ceilings():
    mismatches = np.log(np.array(CANDIDATE_CEILINGS) / (2 * 2500))
    costs = dict.fromkeys(ROUGHNESS_COLUMNS, 0.1) | dict(
        zip(MISMATCH_COLUMNS, mismatches, strict=True)
    )
    roughness = pd.DataFrame([costs | {STEP_COUNT_COLUMN: 100}])
    assert choose_ceilings(roughness, np.array([0])).item() == pytest.approx(5000, abs=50)


def test_ceiling_is_shared_within_speaker_and_corpus(write_audio, extract_clips, tmp_path):
    voices = [(1.4, 260, 0), (1.4, 260, 1), (1.0, 120, 0), (1.0, 120, 1)]
    paths = [write_audio(f"{i}.wav", synthesize_voice(*voice)) for i, voice in enumerate(voices)]
    paths += [write_audio("short.wav", synthesize_voice(1.4, 260)[:4000]), tmp_path / "absent.wav"]
    settings = FeatureSettings(
        adapt_formant_ceiling=True, speakers={"b": {"formant_ceiling": 4000}}
    )
    table = extract_clips(
        paths, ["f2_mean"], settings=settings, speaker=list("aaabcd"), corpus=list("xxyyyy")
    )
    first, second, other_corpus, *others = table["formant_ceiling"]
    assert first == second > 6000 > other_corpus
    assert others == pytest.approx([4000, 5500, np.nan], nan_ok=True)


@pytest.mark.parametrize(("level", "column"), [("utterance", "f2_mean"), ("frame", "f2")])
def test_job_uses_and_records_ceilings(level, column, write_audio, run_job, tmp_path):
    for speaker, voice in {"child": (1.4, 260), "man": (1.0, 120)}.items():
        write_audio(f"{speaker}/a.wav", synthesize_voice(*voice))
    job = run_job(
        *("task=extract", "datasets=folder", f"path={tmp_path}", "pattern=@speaker@/*"),
        *(f"level={level}", f"sets=[{column}]", "features.adapt_formant_ceiling=true"),
    )
    (ceilings,) = job["analysis"]["formant_ceilings"].values()
    assert ceilings == pytest.approx({"child": 7000, "man": 5000}, rel=0.1)
    means = job.read_rows().groupby("speaker")[column].mean()
    assert means.tolist() == pytest.approx(VOWELS[:, 1].mean() * np.array([1.4, 1]), rel=0.06)


def test_search_clips_are_bounded_and_ignore_row_order():
    clips = pd.DataFrame({"path": [f"{i}.wav" for i in range(53)], "speaker": [0] * 50 + [1] * 3})
    first, second = (
        each.iloc[select_search_clips(each, encode_speakers(each))]
        for each in (clips, clips.sample(frac=1, random_state=0))
    )
    assert first.equals(second)
    assert first["speaker"].value_counts().tolist() == [6, 3]


def test_speakers_must_match_paths():
    with pytest.raises(InputError, match="1 values for 2 paths"):
        extract(["a.wav", "b.wav"], speakers=["a"])


def test_children_get_higher_ceilings_than_men(shared):
    root = shared / "corpora/speechocean762"
    ages, sexes = (
        dict(map(str.split, (root / "train" / name).read_text().splitlines()))
        for name in ("spk2age", "spk2gender")
    )
    children = sorted(speaker for speaker, age in ages.items() if int(age) <= 7)[:4]
    men = sorted(each for each, age in ages.items() if int(age) > 20 and sexes[each] == "m")[:4]
    paths = [min((root / f"WAVE/SPEAKER{speaker}").iterdir()) for speaker in children + men]
    table = extract(paths, "f2_mean", workers=1, settings=ADAPTED)
    ceilings = list(table.attrs["formant_ceilings"].values())
    assert np.median(ceilings[:4]) > 5500 > np.median(ceilings[4:])
