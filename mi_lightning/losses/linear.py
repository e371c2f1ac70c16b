"""The closed-form part of `CLUBLoss`: leave-one-sequence-out regression of y on x in a batch."""

import torch
from torch import Tensor

from mi_lightning.losses.batch import EPSILON, SequenceBatch, standardize_frames

# The weight of the pooled standard deviation relative to the pooled mean. On the autoencoder of
# benchmarks/speaker_removal.py, larger weights mainly add reconstruction error.
DEVIATION_WEIGHT = 0.25
MIN_POOLED_VARIANCE = 1e-6  # Bounds the gradient of the square root for a constant sequence.


def whiten_batch(batch: SequenceBatch, ridge: float | Tensor) -> SequenceBatch:
    """Decorrelate the columns of x, so that a leak in a low-variance direction counts in full."""
    x = batch.x.flatten(0, 1)
    covariance = (batch.x * batch.weights).flatten(0, 1).T @ x
    covariance = covariance + ridge * torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
    factor = torch.linalg.cholesky_ex(covariance, upper=True).L
    whitened = torch.linalg.solve_triangular(factor, x, upper=True, left=False)
    return batch._replace(x=whitened.reshape(batch.x.shape))


def predict_from_other_sequences(batch: SequenceBatch) -> Tensor:
    """Regress y on whitened x without each frame's own sequence, with shape (batch, time, y_dim).

    For classes, the prediction is the logits of a linear discriminant. With K = x x' and L = y y'
    on n rows, the covariance of y and its prediction is

        (sum over i != j of K_ij L_ij - trace(K) trace(L) / (n (n - 1))) / n^2

    The second term is the mean of the first over all permutations of y, which centering makes
    positive. So for independent x and y the expected covariance is 0 at any batch size.
    """
    x, target = batch.x, batch.y
    if batch.is_categorical:
        frequencies = batch.average_frames(target)
        target = (target - frequencies) / frequencies.clamp(min=EPSILON)
    pooled_x = batch.pool_frames(x)
    weighted_x = pooled_x * batch.sequence_weights
    if target.shape[1] == 1:
        coefficients = weighted_x[:, 0].T @ target[:, 0]
        prediction = x @ coefficients - (x * weighted_x).sum(dim=2, keepdim=True) * target
    else:
        cross_covariances = (x * batch.weights).mT @ target
        prediction = x @ (cross_covariances.sum(dim=0) - cross_covariances)
    pair_count = (batch.sequence_count * (batch.sequence_count - 1)).clamp(min=1)
    return prediction - (pooled_x * weighted_x).sum() / pair_count * batch.pool_frames(target)


def compute_pooled_bound(batch: SequenceBatch) -> Tensor:
    """Return CLUB between the mean and standard deviation of each sequence and its mean y.

    q is the linear regression alone, for which CLUB is the covariance of y and its prediction.
    The pooled y is not rescaled, so the term vanishes where y varies only within sequences.
    """
    mean = batch.pool_frames(batch.x)
    deviation = (batch.pool_frames((batch.x - mean).square()) + MIN_POOLED_VARIANCE).sqrt()
    weights, y = batch.sequence_weights, batch.pool_frames(batch.y)
    # The ridge must vanish for large batches, or a leak hides in the nearly collinear directions.
    ridge = (mean.shape[2] / batch.sequence_count.clamp(min=1)).square().clamp(max=1)

    def compute_linear_bound(statistic: Tensor) -> Tensor:
        pooled = whiten_batch(
            batch._replace(x=standardize_frames(statistic, weights), y=y, weights=weights), ridge
        )
        centered_y = y - pooled.average_frames(y)
        return pooled.average_frames(predict_from_other_sequences(pooled) * centered_y).sum()

    return compute_linear_bound(mean) + DEVIATION_WEIGHT * compute_linear_bound(deviation)
