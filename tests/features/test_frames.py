import numpy as np
import pytest

from mi_lightning.features.frames import Track


@pytest.mark.parametrize("seed", range(5))
def test_interval_summaries_match_a_loop(seed):
    rng = np.random.default_rng(seed)
    times = rng.uniform(0, 0.01) + 0.01 * np.arange(200)
    values = np.where(rng.random((200, 2)) < 0.2, np.nan, rng.normal(size=(200, 2)))
    starts = rng.uniform(-0.1, 2.1, 80)
    ends = starts + rng.choice([0.003, 0.04, 0.5], 80)
    track = Track(times, values, 0.01)
    for each in (track, track.select_frames(starts, ends)):
        means, deviations = each.summarize_intervals(starts, ends)
        for start, end, mean, deviation in zip(starts, ends, means, deviations, strict=True):
            is_inside = (start <= times) & (times < end)
            is_inside = is_inside if is_inside.any() else abs(times - (start + end) / 2) <= 0.005
            for column, frames in enumerate(values[is_inside].T):
                frames = frames[~np.isnan(frames)]
                expected = (frames.mean(), frames.std()) if len(frames) else (np.nan, np.nan)
                np.testing.assert_allclose((mean[column], deviation[column]), expected, atol=1e-12)


def test_interpolation_stops_at_gaps_and_undefined_frames():
    track = Track(np.array([0.0, 1, 2, 5]), np.array([[0], [10], [np.nan], [50]]), 1.0)
    values = track.interpolate_values(np.array([-0.6, 0.25, 0.75, 1.25, 1.75, 3.5, 4.75, 5.6]))
    np.testing.assert_allclose(values[:, 0], [np.nan, 2.5, 7.5, 10, np.nan, np.nan, 50, np.nan])


def test_ties_between_frames_never_repeat_a_frame():
    track = Track(7.3 + 0.02 * np.arange(1001), np.arange(1001.0)[:, None], 0.02)
    values = track.sample_nearest(7.3 + (np.arange(1000) + 0.5) / 50)
    assert values[:, 0].tolist() == list(range(1, 1001))
