from functools import partial
from itertools import permutations

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch import nn

from mi_lightning.errors import InputError
from mi_lightning.losses import CLUBLoss, InfoNCELoss, MINELoss

LOSS_CLASSES = [CLUBLoss, MINELoss, InfoNCELoss]


@pytest.fixture(autouse=True)
def seed_torch():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield


def draw_gaussian_pair(rho=0.8, row_count=256):
    x, noise = torch.randn(2, row_count, 1)
    return x, rho * x + (1 - rho**2) ** 0.5 * noise


def minimize_loss(compute_loss, *modules, step_count, learning_rate=0.01):
    adam = torch.optim.Adam(nn.ModuleList(modules).parameters(), lr=learning_rate, fused=True)
    values = []
    for _ in range(step_count):
        adam.zero_grad()
        (value := compute_loss()).backward()
        adam.step()
        values.append(value.item())
    return np.mean(values[-50:])


def compute_gaussian_mi(a, b):
    log_determinants = [
        torch.cov(tensor.double().T).logdet().item() for tensor in (a, b, torch.cat([a, b], 1))
    ]
    return (log_determinants[0] + log_determinants[1] - log_determinants[2]) / 2


@pytest.mark.parametrize(
    ("loss_class", "rho", "expected", "tolerance"),
    [
        (CLUBLoss, 0.0, 0.0, 0.01),
        (CLUBLoss, 0.8, 0.64 / 0.36, 0.15),
        (MINELoss, 0.8, np.log(0.36) / 2, 0.06),
        (InfoNCELoss, 0.8, np.log(0.36) / 2, 0.06),
    ],
)
def test_minimizing_loss_alone_reaches_gaussian_closed_form(loss_class, rho, expected, tolerance):
    loss = loss_class(1, 1)

    value = minimize_loss(lambda: loss(*draw_gaussian_pair(rho)), loss, step_count=200)

    assert value == pytest.approx(expected, abs=tolerance)


def test_club_of_class_ids_matches_closed_form():
    club = CLUBLoss(1, 2)

    def compute_loss():
        ids = torch.randint(2, (512,))
        return club(2 * ids + torch.randn(512), ids)

    # The log-odds are 2(x - 1), and CLUB is half of their mean with the true class's sign.
    assert minimize_loss(compute_loss, club, step_count=200) == pytest.approx(1, abs=0.1)


def test_club_detects_nonlinear_dependence():
    club = CLUBLoss(1, 1)

    def compute_loss():
        x, noise = torch.randn(2, 256)
        return club(x, x.abs() + 0.6 * noise)

    assert minimize_loss(compute_loss, club, step_count=200) == pytest.approx(
        (1 - 2 / np.pi) / 0.36, abs=0.15
    )


@pytest.mark.parametrize("is_categorical", [False, True])
def test_club_input_gradient_is_gradient_of_bound(is_categorical):
    club = CLUBLoss(3, 2).double()
    x = torch.randn(12, 3).double().requires_grad_()
    y = torch.arange(12) % 2 if is_categorical else torch.randn(12, 2).double()

    assert torch.autograd.gradcheck(lambda x: club(x, y), x)


@pytest.mark.parametrize(
    ("weight", "learning_rate", "width"), [(1, 0.01, 8), (10, 0.01, 6), (0.3, 0.005, 4)]
)
def test_club_removes_separable_nuisance_and_keeps_target(weight, learning_rate, width):
    mixing = torch.linalg.qr(torch.randn(12, 12)).Q
    encoder, head, club = nn.Linear(12, width), nn.Linear(width, 4), CLUBLoss(width, 4)

    def draw_batch(row_count):
        factors = torch.randn(row_count, 12)
        return factors @ mixing + 0.3 * torch.randn(row_count, 12), factors[:, :4], factors[:, 4:8]

    def compute_loss():
        inputs, target, nuisance = draw_batch(256)
        code = encoder(inputs)
        return nn.functional.mse_loss(head(code), target) + weight * club(code, nuisance)

    inputs, target, nuisance = draw_batch(20_000)
    leaked = compute_gaussian_mi(encoder(inputs), nuisance)
    minimize_loss(compute_loss, encoder, head, club, step_count=600, learning_rate=learning_rate)

    assert compute_gaussian_mi(encoder(inputs), nuisance) < 0.05 * leaked
    assert compute_gaussian_mi(encoder(inputs), target) > 0.97 * compute_gaussian_mi(inputs, target)


def test_club_removes_speaker_from_wide_encoder_on_small_dataset():
    speakers = torch.arange(360) % 24
    inputs = torch.randn(24, 80)[speakers] + torch.randn(360, 80)
    encoder, club = nn.Linear(80, 16), CLUBLoss(16, 24)
    indicators = nn.functional.one_hot(speakers)[:, 1:]
    chance = compute_gaussian_mi(torch.randn(360, 16), indicators)
    leaked = compute_gaussian_mi(encoder(inputs), indicators) - chance

    minimize_loss(
        lambda: club(encoder(inputs), speakers), encoder, club, step_count=200, learning_rate=0.003
    )

    assert compute_gaussian_mi(encoder(inputs), indicators) - chance < 0.05 * leaked


@pytest.mark.parametrize("loss_class", [MINELoss, InfoNCELoss])
def test_lower_bound_makes_encoder_find_signal(loss_class):
    encoder, loss = nn.Linear(6, 1), loss_class(1, 1)

    def compute_loss():
        x, y = draw_gaussian_pair()
        return loss(encoder(torch.cat([x, torch.randn(256, 5)], 1)), y)

    minimize_loss(compute_loss, encoder, loss, step_count=200)

    assert encoder.weight[0, 0].abs() > 0.98 * encoder.weight.norm()


@pytest.mark.parametrize("loss_class", LOSS_CLASSES)
class TestEveryLoss:
    def test_autocast_and_scale_do_not_change_value(self, loss_class):
        x, y = (tensor.bfloat16() for tensor in draw_gaussian_pair())
        x.requires_grad_()
        with torch.autocast("cpu"):
            value = loss_class(1, 1)(x, y)
        value.backward()

        assert (value.shape, value.dtype) == ((), torch.float32)
        assert value.item() == pytest.approx(
            loss_class(1, 1)(x.double() / 99, y.float()).item(), 1e-3
        )
        assert x.grad.isfinite().all()

    def test_checkpoint_resumes_exactly(self, loss_class, tmp_path):
        loss, resumed = loss_class(1, 1), loss_class(1, 1)
        minimize_loss(lambda: loss(*draw_gaussian_pair()), loss, step_count=5)
        torch.save(loss.state_dict(), tmp_path / "loss.pt")
        resumed.load_state_dict(torch.load(tmp_path / "loss.pt"))
        tensors = draw_gaussian_pair()

        assert resumed(*tensors) == loss(*tensors) != loss_class(1, 1)(*tensors)

    def test_global_rng_state_is_unchanged(self, loss_class):
        tensors, state = draw_gaussian_pair(), torch.get_rng_state()
        loss = loss_class(1, 1)
        with torch.inference_mode():
            loss.eval()(*tensors)
        loss.train()(*tensors).backward()

        assert torch.get_rng_state().equal(state)

    def test_degenerate_batches_keep_gradients_finite(self, loss_class):
        loss, (x, y) = loss_class(1, 1), draw_gaussian_pair()

        assert loss(x * torch.inf, y).isnan()
        for tensors in [(x[:1], y[:1]), (x * 0, y), (x, y * 0), (x, y)]:
            loss(*tensors).backward()
            assert all(weights.grad.isfinite().all() for weights in loss.parameters())

    def test_invalid_shapes_are_named(self, loss_class):
        x, y = draw_gaussian_pair()
        with pytest.raises(InputError, match=r"x has the shape \(256, 1\).*\(rows, 2\)"):
            loss_class(2, 1)(x, y)
        with pytest.raises(InputError, match="256 rows and y has 9"):
            loss_class(1, 1)(x, y[:9])
        with pytest.raises(InputError, match="at least 1"):
            loss_class(0, 1)


def test_class_ids_must_be_below_y_dim():
    with pytest.raises(InputError, match="from 1 to 3, but y_dim is 3"):
        CLUBLoss(1, 3)(torch.randn(3, 1), torch.tensor([1, 2, 3]))


class StochasticCritic(nn.Module):
    def __init__(self, x_dim, y_dim):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(x_dim + y_dim, 16),
            nn.BatchNorm1d(16),
            nn.ReLU(),
            nn.Dropout(0.02),
            nn.Linear(16, 1),
        )

    def forward(self, x, y):
        return self.layers(torch.cat([x, y], dim=1))[:, 0]


def draw_autocorrelated(batch_size, frame_count, width):
    """Draw stationary AR(1) sequences with a coefficient of 0.98."""
    times = torch.arange(frame_count)
    factor = torch.linalg.cholesky(0.98 ** (times[:, None] - times).abs())
    return factor @ torch.randn(batch_size, frame_count, width)


def draw_target(y_kind, batch_size, frame_count):
    """Draw an autocorrelated y with y_dim = 4."""
    y = draw_autocorrelated(batch_size, frame_count, 4)
    y = y[:, 0] if "sequence" in y_kind else y
    return y.argmax(dim=-1) if "ids" in y_kind else y


def draw_mask(batch_size, frame_count):
    return torch.arange(frame_count) < torch.randint(2, frame_count + 1, (batch_size, 1))


Y_KINDS = ["frame values", "sequence values", "frame ids", "sequence ids"]


@pytest.mark.parametrize("loss_class", [MINELoss, InfoNCELoss])
@pytest.mark.parametrize("critic", [None, StochasticCritic])
def test_lower_bound_of_class_ids_approaches_entropy(loss_class, critic):
    loss = loss_class(1, 2, critic)

    def compute_loss():
        class_ids = torch.randint(2, (48,))
        return loss(20 * class_ids[:, None, None] + torch.randn(48, 2, 1), class_ids)

    value = minimize_loss(compute_loss, loss, step_count=150, learning_rate=0.02)

    assert -value == pytest.approx(np.log(2), abs=0.08)


def test_club_with_custom_critic_matches_closed_form():
    class QuadraticCritic(nn.Linear):
        """Can represent the Gaussian log-density ratio exactly."""

        def forward(self, x, y):
            return super().forward(torch.cat([x * y, y * y], dim=1))[:, 0]

    club = CLUBLoss(1, 1, QuadraticCritic(2, 1), max_negatives=32)

    value = minimize_loss(
        lambda: club(*draw_gaussian_pair(0.6, 256)), club, step_count=200, learning_rate=0.05
    )

    assert value == pytest.approx(0.36 / 0.64, abs=0.06)


def test_infonce_equals_cross_entropy_over_all_pairs():
    critic, (x, y) = nn.Bilinear(3, 3, 1), torch.randn(2, 20, 3)
    x, y = ((tensor - tensor.mean(0)) / tensor.std(0, correction=0) for tensor in (x, y))

    cross_entropy = nn.functional.cross_entropy(x @ critic.weight[0] @ y.T, torch.arange(20))

    assert InfoNCELoss(3, 3, critic)(x, y).item() == pytest.approx(
        cross_entropy.item() - np.log(20), abs=1e-5
    )


@pytest.mark.parametrize("y_kind", Y_KINDS)
def test_club_is_near_zero_on_independent_autocorrelated_sequences(y_kind):
    club = CLUBLoss(8, 4, hidden=16)

    def compute_loss():
        return club(draw_autocorrelated(16, 30, 8), draw_target(y_kind, 16, 30), draw_mask(16, 30))

    # One batch has a standard deviation of about 0.5, so this is three standard errors.
    assert minimize_loss(compute_loss, club, step_count=100) == pytest.approx(0, abs=0.2)


@pytest.mark.parametrize("y", [torch.tensor([0, 0, 1, 1, 2]), torch.linspace(0, 1, 5) ** 2])
def test_linear_bound_averages_zero_over_all_permutations(y):
    club, x = CLUBLoss(2, 1 if y.is_floating_point() else 3), torch.randn(5, 4, 2)
    for parameter in club.requires_grad_(False).parameters():
        parameter.zero_()

    values = [club(x, y[list(order)]).item() for order in permutations(range(5))]

    assert np.std(values) > 0.1
    assert np.mean(values) == pytest.approx(0, abs=1e-5)


def test_club_of_independent_frames_matches_closed_form():
    club = CLUBLoss(1, 1, hidden=16)

    def compute_loss():
        x, y = (tensor.view(16, 50, 1) for tensor in draw_gaussian_pair(0.6, 800))
        return club(x, y, draw_mask(16, 50) | (torch.arange(50) < 25))

    assert minimize_loss(compute_loss, club, step_count=150) == pytest.approx(0.36 / 0.64, abs=0.08)


def test_club_removes_speaker_from_pooled_codes():
    # Each content factor has a noisy copy that carries no speaker, and a clean one that does.
    speaker_offsets = 0.5 * torch.randn(20, 4)

    def draw_batch(batch_size):
        speakers, content = torch.randint(20, (batch_size,)), torch.randn(batch_size, 40, 4)
        clean = content + speaker_offsets[speakers, None]
        frames = torch.cat([clean, content + 0.2 * torch.randn_like(content)], dim=2)
        return frames, content, speakers

    def train_and_probe(weight):
        encoder, decoder, club = nn.Linear(8, 4), nn.Linear(4, 4), CLUBLoss(4, 20, hidden=8)
        embedding = nn.Embedding.from_pretrained(torch.zeros(20, 4), freeze=False)

        def compute_loss():
            frames, content, speakers = draw_batch(48)
            codes = encoder(frames)
            error = nn.functional.mse_loss(decoder(codes) + embedding(speakers)[:, None], content)
            return error + weight * club(codes, speakers) if weight else error

        modules = encoder, decoder, embedding, club
        minimize_loss(compute_loss, *modules, step_count=300, learning_rate=0.02)
        frames, content, speakers = draw_batch(2000)
        codes = encoder(frames).detach()
        probe = LinearDiscriminantAnalysis().fit(codes[:1000].mean(1), speakers[:1000])
        excess_accuracy = probe.score(codes[1000:].mean(1), speakers[1000:]) - 1 / 20
        return excess_accuracy, compute_gaussian_mi(codes[:, 0], content[:, 0])

    (baseline_excess, _), (excess, content_mi) = train_and_probe(0), train_and_probe(0.1)

    assert baseline_excess > 0.5
    assert excess < 0.1 * baseline_excess
    assert content_mi > 0.95 * 4 * np.log(1 + 1 / 0.2**2) / 2


@pytest.mark.parametrize("loss_class", LOSS_CLASSES)
@pytest.mark.parametrize("y_kind", Y_KINDS)
def test_padding_affects_neither_value_nor_gradient(loss_class, y_kind):
    x, y, mask = torch.randn(6, 9, 3), draw_target(y_kind, 6, 9), draw_mask(6, 9)
    mask[2], mask[3, 0] = False, False
    corrupt_x, corrupt_y = x.masked_fill(~mask[..., None], torch.nan).requires_grad_(), y.clone()
    corrupt_y[~mask if "frame" in y_kind else 2] = -100 if "ids" in y_kind else torch.nan

    value = loss_class(3, 4)(corrupt_x, corrupt_y, mask)
    value.backward()

    assert value == loss_class(3, 4)(x, y, mask.long())
    assert (corrupt_x.grad[~mask] == 0).all()
    assert (corrupt_x.grad[mask].abs().sum(dim=1) > 0).all()


@pytest.mark.parametrize("y_kind", Y_KINDS)
def test_masked_club_equals_club_without_masked_part(y_kind):
    club, x, y = CLUBLoss(3, 4), torch.randn(8, 9, 3), draw_target(y_kind, 8, 9)
    mask = (torch.arange(8) < 7)[:, None] & (torch.arange(9) < 6)

    expected = club(x[:7, :6], y[:7, :6] if "frame" in y_kind else y[:7])

    assert club(x, y, mask).item() == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("loss_class", LOSS_CLASSES)
@pytest.mark.parametrize("valid_count", [0, 1])
def test_batch_with_under_two_sequences_is_finite(loss_class, valid_count):
    loss, x = loss_class(3, 4), torch.randn(3, 5, 3, requires_grad=True)
    mask = (torch.arange(3) < valid_count)[:, None].expand(3, 5)

    (value := loss(x, draw_target("frame values", 3, 5), mask)).backward()

    assert all(
        tensor.isfinite().all() for tensor in [value, x.grad, *(p.grad for p in loss.parameters())]
    )


@pytest.mark.parametrize("loss_class", LOSS_CLASSES)
def test_loss_runs_with_bfloat16_parameters(loss_class):
    x, y = torch.randn(16, 5, 3).bfloat16(), draw_target("frame ids", 16, 5)

    value = loss_class(3, 4).bfloat16()(x, y)

    assert value.item() == pytest.approx(loss_class(3, 4)(x, y).item(), abs=0.05)


@pytest.mark.parametrize(
    ("y", "mask", "message"),
    [
        (torch.zeros(6, 8, 4), None, r"y has the shape \(6, 8, 4\) and x has time=9"),
        (torch.zeros(6, 4).long(), None, "class ids require"),
        (torch.zeros(6, 4), torch.full([6], 9), r"mask has the shape \(6,\)"),
    ],
)
def test_invalid_sequence_shape_raises_input_error(y, mask, message):
    with pytest.raises(InputError, match=message):
        CLUBLoss(3, 4)(torch.randn(6, 9, 3), y, mask)


@pytest.mark.parametrize(
    ("loss_class", "y_kind", "critic"),
    [
        (CLUBLoss, "sequence ids", None),
        (CLUBLoss, "frame values", partial(nn.Bilinear, out_features=1)),
        (MINELoss, "frame ids", None),
        (InfoNCELoss, "frame values", None),
    ],
)
def test_loss_compiles_without_recompiling_at_each_step(loss_class, y_kind, critic):
    torch.compiler.reset()
    graphs, eager, loss = [], loss_class(3, 4, critic), loss_class(3, 4, critic)

    def record_graph(graph, _inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(loss, fullgraph=True, backend=record_graph)
    graph_counts = []
    for shape in [(6, 9), (6, 9), (6, 9), (7, 11), (8, 12), (5, 20)]:
        arguments = torch.randn(*shape, 3), draw_target(y_kind, *shape), draw_mask(*shape)
        torch.testing.assert_close(compiled(*arguments), eager(*arguments))
        graph_counts.append(len(graphs))

    # The first new shape makes the batch and time axes dynamic, for all later shapes.
    assert graph_counts == [1, 1, 1, 2, 2, 2]
