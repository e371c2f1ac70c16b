from itertools import islice

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score, roc_auc_score

from mi_lightning.estimators.calibrated import contingency, gaussian, probe
from mi_lightning.estimators.calibrated.design import ClusterDesign, RowLayout
from mi_lightning.estimators.calibrated.models import pursuit
from mi_lightning.estimators.calibrated.models.mixture import MixtureFitter, StudentMixture
from mi_lightning.estimators.calibrated.surrogates import CovarianceNull, draw_surrogates
from mi_lightning.estimators.covariates import build_spline_basis, fit_logistic_regression
from mi_lightning.estimators.multiple_testing import adjust_p_values
from mi_lightning.estimators.transforms import compute_normal_scores


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_design(group, rng):
    return ClusterDesign(RowLayout(group, 0 * group, np.zeros((len(group), 0))), rng)


def compute_plug_in_mi(x, y):
    a, b, joint = (np.linalg.slogdet(np.cov(part.T))[1] for part in (x, y, np.hstack([x, y])))
    return (a + b - joint) / 2


def test_normal_scores_match_scipy_and_ties_share_their_mean(rng):
    values = rng.standard_normal((50, 2))
    expected = stats.norm.ppf((stats.rankdata(values, axis=0) - 0.5) / 50)
    assert compute_normal_scores(values) == pytest.approx(expected)
    is_tied = values[:, 0] < 0
    tied = compute_normal_scores(values.clip(min=0))[is_tied, 0]
    assert tied == pytest.approx(expected[is_tied, 0].mean())


def test_canonical_variates_give_gaussian_mi(rng):
    x, y = np.hsplit(rng.standard_normal((200, 5)) @ rng.standard_normal((5, 5)), [2])
    design = build_design(np.arange(200), rng)
    variates = gaussian.compute_cca(design.whiten_columns(x), design.whiten_columns(y), design)
    values = [variates.nats.sum(), variates.compute_pointwise_mi().mean()]
    assert values == pytest.approx([compute_plug_in_mi(x, y)] * 2, 1e-3)
    assert variates.shrink_nats(0.4).sum() == pytest.approx(0.4)


@pytest.mark.parametrize("group_size", [2, 20])
def test_deletion_formula_matches_refitting(rng, group_size):
    x, y = np.hsplit(rng.standard_normal((60, 7)) @ rng.standard_normal((7, 7)), [4])
    design = build_design(np.arange(60) // group_size, rng)
    kept = [design.groups.block != block for block in range(-1, design.groups.block_count)]
    values = gaussian._GaussianJackknife(design.whiten_columns(x), design).compute_mi(
        design.whiten_columns(y)[None]
    )
    assert values[0] == pytest.approx([compute_plug_in_mi(x[rows], y[rows]) for rows in kept], 1e-3)


def test_jackknife_turns_plug_in_variance_into_unbiased_one(rng):
    values, design = rng.standard_normal(20), build_design(np.arange(20), rng)
    observed = np.array([values[design.groups.block != block].var() for block in range(-1, 20)])
    estimate, _ = gaussian.correct_bias(observed, np.zeros((2, 21)), design)
    assert estimate.value == pytest.approx(values.var(ddof=1))


def test_surrogates_keep_group_structure_and_vary_as_predicted(rng):
    group = np.arange(600) % 30
    design = build_design(group, rng)
    x, y = (
        design.residualize_columns(
            rng.standard_normal((30, 1))[group] + rng.standard_normal((600, 1))
        )
        for _ in "xy"
    )
    surrogates = list(islice(draw_surrogates(y, design, rng), 2000))
    ([means], residuals), ([new_means], new_residuals) = map(
        design.decompose_effects, (y, surrogates[0])
    )
    assert np.sort(new_means, axis=0) == pytest.approx(np.sort(means, axis=0))
    assert np.abs(new_residuals) == pytest.approx(np.abs(residuals))
    variance = np.var([np.mean(x * each) for each in surrogates])
    assert design.compute_null_variance(x, y).item() == pytest.approx(variance, rel=0.15)
    null = CovarianceNull(x, y, design, rng)
    assert null.observed.item() == pytest.approx(np.mean(x * y), rel=1e-4)
    assert np.concatenate(list(islice(null.draw_batches(), 12))).var() == pytest.approx(
        variance, rel=0.15
    )


def test_sparse_tables_match_dense_computation(rng):
    x, y, design = (
        rng.integers(7, size=300),
        rng.integers(4, size=300),
        build_design(np.arange(300) // 60, rng),
    )
    block = design.groups.block
    a, b, joint = (contingency._compute_entropies(v, design)[:-1] for v in (x, y, 4 * x + y))
    assert a + b - joint == pytest.approx(
        [mutual_info_score(x[block != k], y[block != k]) for k in range(-1, 5)]
    )
    u, v = (np.eye(each.max() + 1)[each] / np.sqrt(np.bincount(each)) for each in (x, y))
    tables = np.array(
        [((u[block == k] - u[block == k].mean(axis=0)).T @ v[block == k]).ravel() for k in range(5)]
    )
    assert contingency._compute_within_gram(x, y, block) == pytest.approx(
        tables @ tables.T * (1 - np.eye(5))
    )


def test_mixture_density_ratio_matches_scipy(rng):
    roots, means, values = (
        rng.standard_normal((2, 3, 3)),
        rng.standard_normal((2, 3)),
        rng.standard_normal((5, 3)),
    )
    scales = roots @ roots.mT + np.eye(3)
    mixture = StudentMixture(np.log([0.3, 0.7]), means, scales, 4.0, np.zeros(2, int))

    def compute_density(rows, part):
        parts = zip([0.3, 0.7], means[:, part], scales[:, part, part], strict=True)
        return sum(w * stats.multivariate_t(m, s, df=4).pdf(rows[:, part]) for w, m, s in parts)

    pairs = np.hstack([values[:, :1].repeat(5, axis=0), np.tile(values[:, 1:], (5, 1))])
    joint, x, y = (compute_density(pairs, part) for part in np.s_[:, :1, 1:])
    expected = np.log(joint / x / y).reshape(5, 5)
    paired, unpaired = mixture.compute_pointwise_mi(values, 1, np.arange(5), np.arange(5))
    assert paired == pytest.approx(expected.diagonal())
    assert unpaired == pytest.approx(expected, abs=1e-4)


def test_student_fit_recovers_parameters(rng):
    scale = np.array([[2, 1], [1, 1.0]])
    values = stats.multivariate_t([1, -1], scale, df=3).rvs(4000, random_state=rng)
    mixture = MixtureFitter(values, np.zeros(4000, int), 2).fit_student()
    assert mixture.freedom == 3
    assert mixture.scales[0] == pytest.approx(scale, abs=0.15)


def test_logistic_regression_and_auc_match_scikit_learn(rng):
    features = rng.standard_normal((300, 4))
    label = (features[:, :3] + rng.gumbel(size=(300, 3))).argmax(axis=1)
    expected = (
        LogisticRegression(alpha=2, fit_intercept=False, tol=1e-8).fit(features, label).coef_.T
    )
    assert fit_logistic_regression(features, label, np.zeros((300, 3)), 2.0) == pytest.approx(
        expected, abs=0.02
    )
    scores = features[:, 0].round()
    assert probe._compute_auc(scores, label == 0) == pytest.approx(
        roc_auc_score(label == 0, scores)
    )


def test_spline_is_linear_beyond_knots_and_fits_smooth_function():
    values = np.linspace(-3, 3, 400)
    basis = np.column_stack([np.ones(400), build_spline_basis(values, 7)])
    assert np.diff(basis[-8:], 2, axis=0) == pytest.approx(0, abs=1e-9)
    assert basis @ np.linalg.lstsq(basis, np.sin(values))[0] == pytest.approx(
        np.sin(values), abs=0.02
    )


def test_holm_adjustment_matches_hand_calculation():
    assert adjust_p_values([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@pytest.mark.parametrize("is_label", [False, True])
def test_pursuit_gradient_matches_finite_differences(rng, is_label):
    x, y = rng.standard_normal((2, 300, 3))
    y[:, 0] += x[:, 0] ** 2
    start = rng.standard_normal(6)
    expected = optimize.approx_fprime(
        start, lambda v: pursuit._compute_loss(v, x, y, is_label)[0], 1e-4
    )
    assert pursuit._compute_loss(start, x, y, is_label)[1] == pytest.approx(expected, abs=5e-3)
