import pytest

from mi_lightning.report import sections
from mi_lightning.results import RESULT_NEUTRAL_SETTINGS

PUBLISHED = {"mine": 0.1, "club": 0.6, "delta": 0.5, "ksg": 0.5}


def test_seeds_are_averaged_and_deviation_is_over_corpora(
    build_estimate, build_result, store_sweep, get_table
):
    finals = {"ravdess": [0.1, 0.3], "iemocap": [0.5, 0.7]}
    jobs = [
        build_result(build_estimate(final=final, **PUBLISHED), datasets=name, seed=seed)
        for name, values in finals.items()
        for seed, final in enumerate(values)
    ]
    rows = get_table(store_sweep(jobs), "The published")
    # The means are 0.2 and 0.6, whose sample standard deviation is 0.4 / sqrt(2).
    assert [row["Final"] for row in rows] == ["0.40 ± 0.28", "0.47 ± 0.38"]


def test_jobs_with_different_settings_are_not_pooled(
    build_estimate, build_result, store_sweep, get_table
):
    jobs = [
        build_result(build_estimate(mi=mi), settings={"given": given})
        for given, mi in {"corpus": 1.0, "speaker": 0.3}.items()
    ]
    assert {row["Data"]: row["MI"] for row in get_table(store_sweep(jobs), "Mutual")} == {
        "ravdess given=corpus": "1.00",
        "ravdess given=speaker": "0.30",
    }


@pytest.mark.parametrize("setting", sorted(RESULT_NEUTRAL_SETTINGS))
def test_seeds_pool_across_neutral_setting(
    build_estimate, build_result, store_sweep, get_table, setting
):
    jobs = [
        build_result(build_estimate(mi=mi), seed=seed, settings={"seed": seed, setting: seed})
        for seed, mi in enumerate([1.0, 0.5])
    ]
    (row,) = get_table(store_sweep(jobs), "Mutual")
    assert (row["Data"], row["MI"], row["95% interval"]) == ("ravdess", "0.75", "0.55 to 0.95")


def test_pooled_seeds_keep_weakest_claim(build_estimate, build_result, store_sweep, get_table):
    weak = build_estimate(low=None, high=None, p_value=0.3, evidence="within")
    jobs = [build_result(build_estimate(evidence="between")), build_result(weak, seed=1)]
    (row,) = get_table(store_sweep(jobs), "Mutual")
    assert (row["p"], row["Verdict"]) == ("0.3", "differs between seeds")
    assert not {"95% interval", "Evidence"} & row.keys()


@pytest.mark.parametrize(("datasets", "is_shown"), [("ravdess", True), ("table", False)])
def test_paper_values_need_built_in_corpora(
    build_estimate, build_result, store_sweep, get_table, datasets, is_shown
):
    from matplotlib.figure import Figure

    estimate = build_estimate(final=0.4, **PUBLISHED)
    run = store_sweep(
        [build_result(estimate, datasets=datasets, settings={"samples": n}) for n in (50, 99)]
    )
    figure = Figure()
    sections.build_task_parts(run)["Estimates"][0].plot(figure)

    assert ("The paper's value" in figure.axes[0].get_legend_handles_labels()[1]) == is_shown
    assert ("the paper" in [row["From"] for row in get_table(run, "The published")]) == is_shown
