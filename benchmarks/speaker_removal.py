"""Measure how much of the speaker `CLUBLoss` removes from the pooled codes of a frame autoencoder.

    python -m benchmarks.speaker_removal [WAVE_DIRECTORY]

The directory has one subdirectory of three recordings per speaker, from speechocean762. Each
recording is held out once. A linear probe is fitted on the pooled codes of the other two.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import librosa
import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from benchmarks.harness import SHARED
from mi_lightning.losses import CLUBLoss

FEATURE_DIM, HIDDEN_DIM, CODE_DIM, SPEAKER_DIM = 40, 64, 8, 16
RECORDINGS_PER_SPEAKER = 3
STEP_COUNT, BATCH_SIZE, FRAMES_PER_RECORDING = 800, 60, 64
FIRST_SEED = 100  # The loss was designed on lower seeds.
LOSS_WEIGHTS = {"MFCC": (0.1,), "log-mel": (0.01, 0.1)}


class Evaluation(NamedTuple):
    mean_probe_accuracy: float
    mean_deviation_probe_accuracy: float
    reconstruction_error: float


class FrameAutoencoder(nn.Module):
    """Encodes each frame alone. The decoder also receives the speaker."""

    def __init__(self, speaker_count: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(FEATURE_DIM, HIDDEN_DIM), nn.ReLU(), nn.Linear(HIDDEN_DIM, CODE_DIM)
        )
        self.embedding = nn.Embedding(speaker_count, SPEAKER_DIM)
        self.decoder = nn.Sequential(
            nn.Linear(CODE_DIM + SPEAKER_DIM, HIDDEN_DIM),
            nn.ReLU(),
            nn.Linear(HIDDEN_DIM, FEATURE_DIM),
        )

    def forward(self, frames: Tensor, speakers: Tensor) -> tuple[Tensor, Tensor]:
        """Return the codes and the mean squared reconstruction error."""
        codes = self.encoder(frames)
        embeddings = self.embedding(speakers)[:, None].expand(-1, frames.shape[1], -1)
        decoded = self.decoder(torch.cat([codes, embeddings], dim=2))
        return codes, nn.functional.mse_loss(decoded, frames)


def load_frames(directory: Path, feature_name: str) -> list[Tensor]:
    """Return z-scored frames at a 10 ms hop for each recording, ordered by speaker."""
    recordings = []
    for speaker_directory in sorted(directory.iterdir()):
        for path in sorted(speaker_directory.iterdir())[:RECORDINGS_PER_SPEAKER]:
            samples, sample_rate = librosa.load(path, sr=16_000)
            power = librosa.feature.melspectrogram(
                y=samples, sr=sample_rate, n_fft=400, hop_length=160, n_mels=FEATURE_DIM
            )
            features = np.log(power + 1e-6)
            if feature_name == "MFCC":
                features = librosa.feature.mfcc(S=features, n_mfcc=FEATURE_DIM)
            recordings.append(torch.tensor(features.T))
    deviation, mean = torch.std_mean(torch.cat(recordings), dim=0)
    return [(frames - mean) / deviation for frames in recordings]


def train_autoencoder(recordings: list[Tensor], speakers: Tensor, weight: float) -> nn.Module:
    speaker_count = int(speakers.max()) + 1
    model, club = FrameAutoencoder(speaker_count), CLUBLoss(CODE_DIM, speaker_count)
    optimizer = torch.optim.Adam([*model.parameters(), *club.parameters()], lr=1e-2, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEP_COUNT)
    padded = nn.utils.rnn.pad_sequence(recordings, batch_first=True)
    lengths = torch.tensor([len(frames) for frames in recordings])
    for _ in range(STEP_COUNT):
        indices = torch.randperm(len(recordings))[:BATCH_SIZE]
        times = (torch.rand(BATCH_SIZE, FRAMES_PER_RECORDING) * lengths[indices, None]).long()
        codes, loss = model(padded[indices[:, None], times], speakers[indices])
        if weight:
            loss = loss + weight * club(codes, speakers[indices])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    return model


def evaluate_fold(recordings: list[Tensor], weight: float, fold: int) -> Evaluation:
    torch.manual_seed(FIRST_SEED + fold)
    indices = np.arange(len(recordings))
    speakers = torch.tensor(indices // RECORDINGS_PER_SPEAKER)
    is_held_out = indices % RECORDINGS_PER_SPEAKER == fold
    training = [recordings[index] for index in indices[~is_held_out]]
    model = train_autoencoder(training, speakers[~is_held_out], weight).requires_grad_(False)
    outputs = [model(recordings[index][None], speakers[index, None]) for index in indices]
    pooled = np.stack([torch.cat([codes[0].mean(0), codes[0].std(0)]) for codes, _ in outputs])
    accuracies = [
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        .fit(features[~is_held_out], speakers[~is_held_out])
        .score(features[is_held_out], speakers[is_held_out])
        for features in (pooled[:, :CODE_DIM], pooled)
    ]
    return Evaluation(*accuracies, np.mean([outputs[index][1] for index in indices[is_held_out]]))


def cross_validate(recordings: list[Tensor], weight: float) -> Evaluation:
    folds = range(RECORDINGS_PER_SPEAKER)
    return Evaluation(*np.mean([evaluate_fold(recordings, weight, fold) for fold in folds], axis=0))


def main() -> None:
    directory = Path(sys.argv[1]) if sys.argv[1:] else SHARED / "corpora/speechocean762/WAVE"
    print("| Input | Weight | Probe on mean | Excess cut | On mean and deviation | Error | Rise |")
    print("|---" * 7 + "|")
    for feature_name, weights in LOSS_WEIGHTS.items():
        recordings = load_frames(directory, feature_name)
        chance = RECORDINGS_PER_SPEAKER / len(recordings)
        baseline = cross_validate(recordings, 0)
        for weight in (0, *weights):
            result = cross_validate(recordings, weight) if weight else baseline
            excess = (result.mean_probe_accuracy - chance) / (baseline.mean_probe_accuracy - chance)
            print(
                f"| {feature_name} | {weight} | {result.mean_probe_accuracy:.1%} "
                f"| {1 - excess:.0%} | {result.mean_deviation_probe_accuracy:.1%} "
                f"| {result.reconstruction_error:.3f} "
                f"| {result.reconstruction_error / baseline.reconstruction_error - 1:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
