"""The account of the sample, and the views of features.parquet."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

from mi_lightning.report.sections import data, evidence, participants
from mi_lightning.report.terminal import print_answer, print_run
from mi_lightning.results import CorpusSummary, SkippedItem, VariableSummary


@pytest.fixture
def clinic():
    """20 speakers of 10 rows. Patients are all older than controls, and sex is balanced."""
    speaker = np.arange(200) // 10
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 6)), columns=list("abcdef"))
    return rows.assign(
        speaker=speaker.astype(str),
        diagnosis=np.where(speaker < 10, "control", "patient"),
        age=40.0 + speaker,
        sex=np.where(speaker % 2, "f", "m"),
        e=rows["e"] + 3 * (speaker >= 10),
    )


def draw_axes(chart):
    figure = Figure()
    chart.plot(figure)
    return figure.axes


def test_terminal_prints_counts_before_any_file_exists(build_result, store_job, capsys):
    result = build_result(
        counts={"available": 1200, "skipped": 12},
        class_counts={"diagnosis": {"patient": 200, "control": 300}},
        skipped=[SkippedItem(path="p1/a\x1b[2J.mp4", reason="is silent")],
        notes=["A note."],
    )
    print_answer(result)
    answer = capsys.readouterr().out
    print_run(store_job(result), answer_printed=True)
    remainder = capsys.readouterr().out

    assert "ravdess: 1,200 rows available, 500 sampled, 12 skipped." in answer
    assert "Rows by diagnosis: control (300) and patient (200)." in answer
    assert "\x1b" not in answer
    assert "Between source and filter" in answer
    assert "Between source and filter" not in remainder
    assert "- A note." in remainder


def test_sweep_counts_rows_for_each_different_sample(build_result, store_sweep, capsys):
    jobs = [
        build_result(
            counts={"available": available, "rows": 50 + seed, "skipped": 2},
            class_counts={"emotion": {"calm": 20 + seed, "sad": 30}},
            seed=seed,
            settings={"where": {"sex": sex}},
        )
        for sex, available in {"f": 60, "m": 80}.items()
        for seed in (0, 1)
    ]
    print_run(store_sweep(jobs))
    output = capsys.readouterr().out
    assert "ravdess (where.sex=f): 60 rows available, 50 to 51 sampled, 2 skipped." in output
    assert "ravdess (where.sex=m): 80 rows available" in output
    assert "Rows by emotion: calm (20 to 21) and sad (30)." in output


def test_classes_beyond_summary_are_in_table(build_result, store_job, get_table):
    run = store_job(build_result(class_counts={"speaker": {f"s{i}": 5 for i in range(100)}}))
    assert "70 more" in data.describe_sample(run)[1]
    assert get_table(run, "Classes")[0]["Rows by class"].count("(5)") == 100


def test_participants_table_flags_confounded_covariate(
    clinic, build_estimate, build_result, store_job, get_table
):
    result = build_result(build_estimate(y="label:diagnosis", covariates=["sex"]))
    control, patient, differs, controlled = get_table(store_job(result, clinic), "Participants")

    # Ten consecutive integers have the standard deviation sqrt(55 / 6) = 3.03.
    assert list(control.values()) == ["control", "10", "100", "f (5) and m (5)", "44.5 (3.03)"]
    assert patient["age"] == "54.5 (3.03)"
    # Separated groups of ten give H = 100 / 7, whose chi-squared tail is 0.00016. Rows as units
    # would give under 1e-30.
    assert (differs["age"], differs["sex"]) == ("YES, p = 0.00016", "no, p = 1")
    assert (controlled["age"], controlled["sex"]) == ("no", "yes")


@pytest.mark.parametrize("class_count", [2, 4])
def test_covariate_tests_match_scipy(class_count):
    rng = np.random.default_rng(class_count)
    classes = pd.Index(rng.integers(class_count, size=40), name="class")
    ages = pd.Series(rng.integers(50, 60, 40) + classes.to_numpy(), classes)
    counts = rng.integers(1, 20, (class_count, 2))

    expected = stats.kruskal(*(sample for _, sample in ages.groupby("class"))).pvalue
    assert participants.compute_kruskal_p_value(ages) == pytest.approx(expected)
    expected = stats.chi2_contingency(counts).pvalue
    assert participants.compute_chi_squared_p_value(counts) == pytest.approx(expected)


def test_participants_of_two_corpora_may_share_codes(
    clinic, build_estimate, build_result, store_job, get_table
):
    corpora = [CorpusSummary(name=name, rows=200, speakers=20) for name in "ab"]
    rows = pd.concat([clinic.assign(corpus=name) for name in "ab"], ignore_index=True)
    run = store_job(build_result(build_estimate(y="label:diagnosis"), corpora=corpora), rows)
    assert get_table(run, "Participants")[0]["Speakers"] == "20"


def test_features_chart_leads_with_separating_column(
    clinic, build_estimate, build_result, store_job
):
    variables = {
        "source": VariableSummary(columns=list("abcdef")),
        "label:diagnosis": VariableSummary(columns=["diagnosis"], categorical=True),
    }
    result = build_result(build_estimate(y="label:diagnosis"), variables=variables)
    first, *others = draw_axes(evidence.build_features_chart(store_job(result, clinic).jobs[0]))
    assert (first.get_ylabel(), len(others)) == ("e", 3)
    assert [label.get_text() for label in first.get_xticklabels()] == ["control", "patient"]


def test_features_chart_shows_nonlinear_contribution(
    clinic, build_estimate, build_result, store_job
):
    variables = {"source": VariableSummary(columns=list("abc"))}
    variables["filter"] = VariableSummary(columns=list("def"))
    parabola = {"x": ["b"], "y": ["f"], "nats": 1.0, "kind": "curved"}
    result = build_result(build_estimate(carriers=[parabola]), variables=variables)
    rows = clinic.assign(f=clinic["b"] ** 2, d=clinic["d"] - 3 * clinic["c"])
    panels = draw_axes(evidence.build_features_chart(store_job(result, rows).jobs[0]))
    pairs = [(axes.get_xlabel(), axes.get_ylabel()) for axes in panels]
    assert pairs[:2] == [("b", "f"), ("c", "d")]


def test_features_chart_counts_rows_of_two_labels(clinic, build_estimate, build_result, store_job):
    run = store_job(build_result(build_estimate("label:sex", "label:diagnosis")), clinic)
    (axes,) = draw_axes(evidence.build_features_chart(run.jobs[0]))
    assert [text.get_text() for text in axes.texts] == ["50"] * 4


@pytest.mark.parametrize("spread", [0.0, 0.01])
def test_null_chart_counts_every_permutation(build_estimate, build_result, store_job, spread):
    null = np.random.default_rng(0).normal(0, spread, 199).tolist()
    run = store_job(
        build_result(build_estimate(mi=np.log(2), null_distribution=null), units="bits")
    )
    (axes,) = draw_axes(evidence.build_null_chart(run.jobs[0]))
    assert axes.patches[0].get_data().values.sum() == 199
    assert axes.lines[0].get_xdata()[0] == pytest.approx(1)
