"""One plug-in of each kind. Copy this file to your working directory, and add plugins=[my_parts].

docs/extending.md has the commands that use it.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from mi_lightning import Result, ksg
from mi_lightning.corpora.corpus import Corpus, build_corpus
from mi_lightning.estimators.base import EstimatorInput
from mi_lightning.features.clip import AudioClip


class Critic(torch.nn.Module):
    """A separable critic for MINE: the inner product of one embedding of x and one of y."""

    def __init__(self, x_dim: int, y_dim: int, width: int = 32) -> None:
        super().__init__()
        self.encode_x = torch.nn.Sequential(torch.nn.Linear(x_dim, width), torch.nn.Tanh())
        self.encode_y = torch.nn.Linear(y_dim, width)

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return (self.encode_x(x) * self.encode_y(y)).sum(dim=-1)


class MyCallback(Callback):
    """Writes the number of epochs that ran to epochs.txt, in the job's directory."""

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        Path(trainer.default_root_dir, "epochs.txt").write_text(f"{trainer.current_epoch}\n")


class KSGEstimator:
    """Plain KSG on numeric variables. It ignores the design, and has no interval and no test."""

    def __init__(self, k: int = 5) -> None:
        self.k = k

    def estimate_mi(self, data: EstimatorInput) -> Result:
        mi = max(0.0, ksg(data.x, data.y, k=self.k))
        return Result(mi=mi, rows=len(data.x), speakers=data.groups.nunique())


class CrestFactor:
    """The ratio of the peak to the RMS amplitude, in dB."""

    columns = ("crest_db",)
    version = "1"

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        rms = np.sqrt(np.mean(np.square(clip.samples)))
        return {"crest_db": float(20 * np.log10(np.abs(clip.samples).max() / rms))}


class MyCorpus:
    """Audio under `root`, in one directory per speaker, at any depth."""

    def __init__(self, root: str) -> None:
        self.root = Path(root)

    def read_corpus(self) -> Corpus:
        paths = sorted(path.relative_to(self.root) for path in self.root.rglob("*.wav"))
        rows = pd.DataFrame(
            {"path": map(str, paths), "speaker": [path.parent.name for path in paths]}
        )
        return build_corpus(rows, name="mine", root=self.root)
