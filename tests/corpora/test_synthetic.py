from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import parselmouth
import pytest
from parselmouth.praat import call

from mi_lightning.corpora.settings import SyntheticSettings
from mi_lightning.corpora.synthesizer import SAMPLE_RATE, Voice, synthesize_utterance
from mi_lightning.corpora.synthetic import read_synthetic
from mi_lightning.corpora.voices import draw_traits, draw_voices
from mi_lightning.errors import InputError

SMALL = SyntheticSettings(speakers=6, utterances=4)


def synthesize_sound(**traits):
    return parselmouth.Sound(
        synthesize_utterance(Voice(**traits), 2.0, np.random.default_rng(0)), SAMPLE_RATE
    )


def measure_voice_quality(**traits):
    sound = synthesize_sound(**traits)
    pulses = call(sound, "To PointProcess (periodic, cc)", 75, 500)
    return {
        "jitter": call(pulses, "Get jitter (local)", 0, 0, 1e-4, 0.02, 1.3),
        "shimmer": call([sound, pulses], "Get shimmer (local)", 0, 0, 1e-4, 0.02, 1.3, 1.6),
        "hnr": call(sound.to_harmonicity_cc(), "Get mean", 0, 0),
    }


@pytest.mark.parametrize("f0", [95, 240])
def test_praat_measures_requested_f0(f0):
    track = synthesize_sound(f0_hz=f0).to_pitch().selected_array["frequency"]
    semitones = 12 * np.log2(track[track > 0] / f0)
    assert semitones.mean() == pytest.approx(0, abs=0.2)
    assert semitones.std() == pytest.approx(Voice().f0_std_semitones, rel=0.1)


@pytest.mark.parametrize("scale", [0.95, 1.1])
def test_praat_measures_requested_formants(scale):
    formants = synthesize_sound(
        vowel_space_scale=0, formant_scale=scale, f0_hz=100
    ).to_formant_burg(maximum_formant=5000 * scale)
    measured = [call(formants, "Get quantile", n, 0, 0, "Hertz", 0.5) for n in (1, 2, 3)]
    assert measured == pytest.approx(scale * np.array([500, 1500, 2550]), rel=0.05)


def test_praat_measures_jitter_shimmer_and_aspiration():
    # Two normal draws of deviation s differ by 2s / sqrt(pi) on average.
    assert measure_voice_quality(jitter=0.015)["jitter"] == pytest.approx(0.015 * 1.128, rel=0.2)
    assert measure_voice_quality(shimmer=0.12)["shimmer"] == pytest.approx(0.12 * 1.128, rel=0.2)
    assert measure_voice_quality(aspiration=0.3)["hnr"] < measure_voice_quality()["hnr"] - 4


def draw_population(speaker_count=3000):
    rng = np.random.default_rng(5)
    speakers = pd.DataFrame(
        {
            "speaker": range(speaker_count),
            "sex": rng.choice(["female", "male"], speaker_count),
            "severity": rng.choice(["none", "severe"], speaker_count),
            "language": rng.choice(["a", "b", "c"], speaker_count),
        }
    )
    return pd.concat([speakers.assign(emotion=emotion) for emotion in ("sad", "angry")])


@pytest.mark.parametrize("coupling", [0.5, 0.8, 1])
def test_coupling_is_correlation_of_paired_traits(coupling):
    source, filter_traits = draw_traits(draw_population(), coupling, np.random.default_rng(0))
    assert np.diag(np.corrcoef(source.T, filter_traits.T), 5) == pytest.approx(
        [coupling] * 5, abs=0.05
    )


def test_no_label_affects_both_source_and_filter_without_coupling():
    rows = draw_population()
    voices = pd.DataFrame(draw_voices(rows, 0, np.random.default_rng(0)))
    labels = pd.get_dummies(rows.drop(columns="speaker")).reset_index(drop=True)
    correlations = pd.concat([voices, labels], axis=1).corr("spearman").abs()
    source, filter_traits = voices.columns[:5], voices.columns[5:]
    # Four standard errors for 3,000 speakers.
    assert correlations.loc[source, filter_traits].max(axis=None) < 0.075
    for label in labels:
        weaker, stronger = sorted(
            correlations.loc[traits, label].max() for traits in (source, filter_traits)
        )
        assert weaker < 0.075 < stronger


def test_audio_is_cached_and_missing_files_are_regenerated(tmp_path):
    corpus = read_synthetic(SMALL, tmp_path)
    kept, deleted = map(Path, corpus.rows["path"][:2])
    modified_time, content = kept.stat().st_mtime_ns, deleted.read_bytes()
    deleted.unlink()
    assert read_synthetic(SMALL, tmp_path).rows.equals(corpus.rows)
    assert (kept.stat().st_mtime_ns, deleted.read_bytes()) == (modified_time, content)
    assert corpus.synthetic
    assert corpus.labels == ["emotion", "language", "sex", "diagnosis", "severity"]
    other = read_synthetic(replace(SMALL, coupling=0), tmp_path)
    assert not set(other.rows["path"]) & set(corpus.rows["path"])


def test_parallel_jobs_write_same_audio_as_serial_job(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        shared, *_ = pool.map(read_synthetic, [SMALL] * 3, [tmp_path / "shared"] * 3)
    serial = read_synthetic(SMALL, tmp_path / "serial")
    for paths in zip(shared.rows["path"], serial.rows["path"], strict=True):
        assert Path(paths[0]).read_bytes() == Path(paths[1]).read_bytes()


@pytest.mark.parametrize(
    "change", [{"coupling": 1.1}, {"speakers": 0}, {"utterances": 10**6}, {"seed": -1}]
)
def test_invalid_setting_error_names_key(tmp_path, change):
    with pytest.raises(InputError, match=f"synthetic.{next(iter(change))}"):
        read_synthetic(replace(SMALL, **change), tmp_path)
