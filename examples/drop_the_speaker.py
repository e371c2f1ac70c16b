"""Train an encoder that keeps emotion and drops the speaker, and measure both.

python examples/drop_the_speaker.py                    # synthetic voices
python examples/drop_the_speaker.py --data-root data   # RAVDESS, in data/ravdess
"""

import argparse

import pandas as pd
import torch
from torch import Tensor, nn

from mi_lightning import estimate, extract
from mi_lightning.corpora.catalogue import read_corpora
from mi_lightning.corpora.settings import SyntheticSettings
from mi_lightning.corpora.synthetic import read_synthetic
from mi_lightning.errors import InputError
from mi_lightning.losses import CLUBLoss

CODE_DIM = 16
STEP_COUNT = 600


def train_encoder(features: Tensor, emotion: Tensor, speaker: Tensor, weight: float) -> nn.Module:
    """Fit an encoder to classify the emotion, with CLUB on the speaker at the given weight."""
    torch.manual_seed(0)
    encoder = nn.Linear(features.shape[1], CODE_DIM)
    head = nn.Linear(CODE_DIM, int(emotion.max()) + 1)
    club = CLUBLoss(CODE_DIM, int(speaker.max()) + 1)
    optimizer = torch.optim.Adam(nn.ModuleList([encoder, head, club]).parameters(), lr=3e-3)
    for _ in range(STEP_COUNT):
        # There are few rows. Without noise, the encoder would memorize them.
        code = encoder(features + 0.5 * torch.randn_like(features))
        loss = nn.functional.cross_entropy(head(code), emotion) + weight * club(code, speaker)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return encoder


def load_features(data_root: str | None, cache_dir: str | None) -> tuple[Tensor, Tensor, Tensor]:
    """Return the z-scored features, the emotion ids and the speaker ids."""
    if data_root is None:
        corpus = read_synthetic(SyntheticSettings(), cache_dir)
    else:
        (corpus,) = read_corpora(["ravdess"], data_root)
    print(corpus.credit)
    table = extract(corpus.rows["path"], cache_dir=cache_dir).drop(columns="problem").dropna()
    labels = corpus.rows.set_index("path").loc[table.index]
    features = torch.tensor(((table - table.mean()) / table.std()).to_numpy("float32"))
    emotion, speaker = (torch.tensor(pd.factorize(labels[n])[0]) for n in ("emotion", "speaker"))
    return features, emotion, speaker


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep emotion and drop the speaker.")
    parser.add_argument("--data-root", help="contains ravdess/; without it, voices are synthetic")
    parser.add_argument("--cache-dir")
    parser.add_argument("--weight", type=float, default=1.0, help="weight of the CLUB loss")
    options = parser.parse_args()
    try:
        data = load_features(options.data_root, options.cache_dir)
    except InputError as error:
        parser.error(str(error))

    training_rows, held_out_rows = torch.randperm(
        len(data[0]), generator=torch.manual_seed(0)
    ).chunk(2)
    features, emotion, speaker = (tensor[held_out_rows] for tensor in data)
    print(f"MI in nats with 95% intervals, on {len(held_out_rows)} held-out utterances")
    for title, weight in (("Before, task alone", 0.0), ("After, with CLUB", options.weight)):
        encoder = train_encoder(*(tensor[training_rows] for tensor in data), weight)
        code = encoder(features)
        emotion_mi = estimate(
            code, pd.Categorical(emotion.numpy()), groups=speaker, published=False
        )
        speaker_mi = estimate(code, pd.Categorical(speaker.numpy()), published=False)
        cells = (f"{r.mi:.2f} ({r.low:.2f}-{r.high:.2f})" for r in (emotion_mi, speaker_mi))
        print("{:<20} emotion {}   speaker {}".format(title, *cells))


if __name__ == "__main__":
    main()
