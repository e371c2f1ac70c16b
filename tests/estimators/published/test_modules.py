import copy

import numpy as np
import pytest
import torch
from pytorch_lightning import LightningModule, Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from mi_lightning import CLUB, MINE, DeltaEarlyStopping, LastEpochsAveraging, PairedDataModule
from mi_lightning.errors import InputError
from mi_lightning.estimators.published.callbacks import CurveRecorder
from mi_lightning.estimators.published.datamodule import PairedBatch, assign_folds
from mi_lightning.estimators.published.modules import Ensemble
from mi_lightning.estimators.published.networks import PartitionFunctionEMA, compute_gaussian_club
from mi_lightning.estimators.published.settings import PublishedSettings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

FAST = {"hidden": 32, "learning_rate": 0.01}


@pytest.fixture(autouse=True)
def seed_torch():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def build_trainer(max_epochs, **arguments):
    defaults = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False}
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(max_epochs=max_epochs, **defaults | quiet | arguments)


def draw_gaussian_pair(rho=0.6, row_count=3000):
    x, noise = np.random.default_rng(0).standard_normal((2, row_count, 1))
    return x, rho * x + (1 - rho**2) ** 0.5 * noise


class ReferenceMINE:
    """The published equations, without logarithms or Lightning."""

    mode = "max"

    def __init__(self, module):
        self.network = copy.deepcopy(module.critic.layers).double()
        self.z, self.t = 0, 0

    def __call__(self, x, y, shuffled_y):
        joint = self.network(torch.cat([x, y], 1)).mean()
        partition = self.network(torch.cat([x, shuffled_y], 1)).exp().mean()
        self.z, self.t = 0.99 * self.z + 0.01 * partition.item(), self.t + 1
        z_hat = self.z / (1 - 0.99**self.t)
        return joint.item() - np.log(z_hat + 1e-8), partition / z_hat - joint


class ReferenceCLUB:
    mode = "min"

    def __init__(self, module):
        self.network = copy.deepcopy(module.conditional).double()

    def __call__(self, x, y, shuffled_y):
        mean, log_variance = self.network.mean(x), self.network.log_variance(x)
        q = torch.distributions.Normal(mean, (log_variance.clamp(-6, 2) / 2).exp())
        joint, marginal = q.log_prob(y).sum(1).mean(), q.log_prob(shuffled_y).sum(1).mean()
        return (joint - marginal).item(), -joint


def test_ensemble_members_train_as_separate_reference_loops():
    settings = {"hidden": 16, "learning_rate": 0.02, "plateau_patience": 1, "clip_norm": 0.3}
    pairs = [(MINE(2, 3, **settings), CLUB(2, 3, **settings)) for _ in range(3)]
    references = [(ReferenceMINE(mine), ReferenceCLUB(club)) for mine, club in pairs]
    x = torch.randn(2, 3, 40, 2).double()
    y = x[..., :1] + torch.randn(2, 3, 40, 3)
    batches = [PairedBatch(*pair, pair[1].roll(1, 1)) for pair in zip(x, y, strict=True)]
    recorder = CurveRecorder(ksg=0)
    trainer = build_trainer(12, precision=64, callbacks=recorder, limit_val_batches=0)

    ensemble = Ensemble(pairs, PublishedSettings(**settings), held_out=False)
    trainer.fit(ensemble, DataLoader(batches, batch_size=None))

    expected_rates = []
    for member, pair in enumerate(references):
        for name, reference in zip(("mine", "club"), pair, strict=True):
            adam = torch.optim.Adam(reference.network.parameters(), lr=0.02, weight_decay=1e-5)
            scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(adam, reference.mode, 0.5, 1)
            for scores in recorder.history[f"member_{member}"]:
                estimates = []
                for batch in batches:
                    estimate, loss = reference(*(tensor[member] for tensor in batch))
                    adam.zero_grad()
                    loss.backward()
                    nn.utils.clip_grad_norm_(reference.network.parameters(), 0.3)
                    adam.step()
                    estimates.append(estimate)
                scheduler.step(np.mean(estimates))
                assert scores[name] == pytest.approx(np.mean(estimates), abs=1e-5)
            expected_rates.append(adam.param_groups[0]["lr"])
    assert [group["lr"] for group in trainer.optimizers[0].param_groups] == expected_rates
    assert len(set(expected_rates)) > 1


@pytest.mark.parametrize(
    ("module_class", "name", "expected", "tolerance"),
    [(MINE, "mine", -np.log(0.64) / 2, 0.06), (CLUB, "club", 0.36 / 0.64, 0.12)],
)
def test_module_reaches_gaussian_closed_form(module_class, name, expected, tolerance):
    averaging = LastEpochsAveraging(5)
    trainer = build_trainer(12, callbacks=[averaging])

    trainer.fit(module_class(1, 1, **FAST), datamodule=PairedDataModule(*draw_gaussian_pair()))

    history = [scores[name] for scores in averaging.history["val"]]
    assert len(history) == 12
    assert trainer.global_step == 12 * 8
    assert trainer.callback_metrics[f"val/{name}"] == history[-1]
    assert getattr(averaging, name) == pytest.approx(np.mean(history[-5:]))
    assert getattr(averaging, name) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("module_class", [MINE, CLUB])
def test_resumed_fit_equals_uninterrupted_fit(module_class, tmp_path):
    def fit_module(max_epochs, **arguments):
        torch.manual_seed(0)
        module, averaging = module_class(1, 1, plateau_patience=0, **FAST), LastEpochsAveraging()
        trainer = build_trainer(max_epochs, callbacks=[averaging])
        trainer.fit(module, datamodule=PairedDataModule(*draw_gaussian_pair(0.6, 600)), **arguments)
        return trainer, module.state_dict(), averaging.history

    trainer, saved_state, _ = fit_module(2)
    trainer.save_checkpoint(path := tmp_path / "fit.ckpt")
    loaded = module_class.load_from_checkpoint(path, weights_only=True)
    _, resumed_state, resumed_history = fit_module(5, ckpt_path=path)
    _, expected_state, expected_history = fit_module(5)

    assert loaded.hparams == {"x_dim": 1, "y_dim": 1, "plateau_patience": 0} | FAST
    torch.testing.assert_close(loaded.state_dict(), saved_state, atol=0, rtol=0)
    torch.testing.assert_close(resumed_state, expected_state, atol=0, rtol=0)
    assert resumed_history == expected_history


def test_mine_fits_custom_critic_on_ordinary_dataloader():
    critic = nn.Bilinear(1, 1, 1)
    dataset = TensorDataset(*(torch.tensor(values).float() for values in draw_gaussian_pair()))
    trainer = build_trainer(6)

    trainer.fit(MINE(1, 1, critic, learning_rate=0.05), DataLoader(dataset, 500))

    # For T = a x y the bound is a rho + log(1 - a^2) / 2, whose maximum is 0.157 at a = 0.468.
    assert critic.weight.item() == pytest.approx(0.468, abs=0.12)
    assert "train/mine" in trainer.callback_metrics


def test_mismatched_widths_raise_input_error():
    with pytest.raises(InputError, match=r"x_dim=2 and y_dim=1.*\(1000, 1\)"):
        build_trainer(1).fit(CLUB(2, 1), datamodule=PairedDataModule(*draw_gaussian_pair()))


def test_evaluation_neither_uses_nor_updates_moving_average():
    partition = PartitionFunctionEMA()
    partition(torch.tensor(0.0), torch.tensor(3.0))

    assert partition.eval()(torch.tensor(0.0), torch.tensor(1.0))[0].item() == pytest.approx(-1)
    assert partition.state_dict()["update_count"] == 1
    assert partition.state_dict()["log_average"].exp() == pytest.approx(0.01 * np.exp(3))


@pytest.mark.parametrize("rho", [0.0, 0.5, 0.8])
def test_optimal_networks_give_gaussian_closed_forms(rho):
    x, y = map(torch.tensor, draw_gaussian_pair(rho, 200_000))
    variance = 1 - rho**2
    errors = [(values - rho * x) ** 2 for values in (y, y.roll(1, 0))]

    def compute_log_ratio(x, y):
        return y**2 / 2 - (y - rho * x) ** 2 / (2 * variance)

    club = compute_gaussian_club(*errors, torch.full_like(y, np.log(variance)))[0].mean()
    mine = MINE(1, 1, nn.Identity())
    mine.critic.forward = compute_log_ratio

    assert club.item() == pytest.approx(rho**2 / variance, abs=0.03)
    assert mine(x, y, y.roll(1, 0))[0].item() == pytest.approx(-np.log(variance) / 2, abs=0.02)


@pytest.mark.parametrize("member_count", [None, 3])
def test_datamodule_holds_out_whole_groups_and_shuffles_within_batch(member_count):
    groups, rows = np.random.default_rng(0).integers(9, size=500), np.arange(500.0)
    datamodule = PairedDataModule(rows, -rows, groups, member_count=member_count, standardize=False)
    batches, (validation,) = list(datamodule.train_dataloader()), datamodule.val_dataloader()

    training_rows = torch.cat([batch.x for batch in batches], dim=-2).view(member_count or 1, -1)
    validation_rows = validation.x.view(member_count or 1, -1)
    for trained, held_out in zip(training_rows.long(), validation_rows.long(), strict=True):
        assert len(set(groups[held_out]) - set(groups[trained])) == len(set(groups[held_out])) == 3
        assert {*trained.tolist(), *held_out.tolist()} == set(range(500))
    x, y, shuffled_y = batches[0]
    assert x.shape == ((3, 256, 1) if member_count else (256, 1))
    assert y.equal(-x)
    assert not y.equal(shuffled_y)
    assert y.sort(dim=-2).values.equal(shuffled_y.sort(dim=-2).values)
    assert not next(iter(datamodule.train_dataloader())).x.equal(x)
    if member_count:
        assert set(validation_rows.flatten().tolist()) == set(range(500))


def test_datamodule_standardizes_and_keeps_constant_columns():
    x = torch.stack([1e6 + 50 * torch.randn(100), torch.ones(100)], dim=1)
    (batch,) = PairedDataModule(x, x, fold_count=None).train_dataloader()

    assert batch.x.mean(dim=0).tolist() == pytest.approx([0, 0], abs=1e-6)
    assert batch.x.std(dim=0, correction=0).tolist() == pytest.approx([1, 0])


def test_assign_folds_splits_rows_when_groups_are_too_few():
    folds = assign_folds(np.arange(30) % 2, 3, np.random.default_rng(0))

    assert np.bincount(folds).tolist() == [10, 10, 10]


def build_history(pairs):
    return [{"mine": mine, "club": club} for mine, club in pairs]


def test_early_stopping_needs_seven_consecutive_small_deltas():
    has_converged = DeltaEarlyStopping().has_converged
    small, large = build_history([(0.0, 0.09)]), build_history([(0.0, 0.1)])

    assert has_converged(large + small * 7)
    assert not has_converged(small * 6)
    assert not has_converged(small * 6 + large + small * 6)


def test_early_stopping_waits_for_plateau():
    has_converged = DeltaEarlyStopping(plateau_epochs=10).has_converged
    rising = build_history(np.linspace([0, 0], [0.3, 0.35], 30))

    assert not has_converged(rising)
    assert not has_converged(build_history(np.zeros((10, 2))))
    assert has_converged(rising + rising[-1:] * 10)


def test_early_stopping_stops_any_module_that_logs_both_bounds():
    class Model(LightningModule):
        def configure_optimizers(self):
            return None

        def training_step(self, batch):
            return None

        def validation_step(self, batch):
            club = 1.0 if self.current_epoch < 4 else 0.25
            self.log_dict({"val/mine": 0.2, "val/club": club}, batch_size=1)

    trainer = build_trainer(50, callbacks=[DeltaEarlyStopping(patience=3)])
    trainer.fit(Model(), datamodule=PairedDataModule(*draw_gaussian_pair(0, 30)))

    assert trainer.current_epoch == 4 + 3


def test_early_stopping_warns_when_one_bound_is_logged():
    trainer = build_trainer(1, callbacks=[DeltaEarlyStopping()])

    with pytest.warns(UserWarning, match="both MINE and CLUB"):
        trainer.fit(MINE(1, 1), datamodule=PairedDataModule(*draw_gaussian_pair(0, 30)))
