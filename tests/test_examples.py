import re
import runpy
import sys
from pathlib import Path

import torch

from mi_lightning.corpora import settings

EXAMPLE = Path(__file__).parents[1] / "examples/drop_the_speaker.py"


def test_example_halves_speaker_mi_on_synthetic_corpus(monkeypatch, capsys):
    small_corpus = settings.SyntheticSettings(speakers=16, utterances=12)
    monkeypatch.setattr(settings, "SyntheticSettings", lambda: small_corpus)
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE)])
    with torch.random.fork_rng(devices=[]):
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    output = capsys.readouterr().out

    before, after = map(float, re.findall(r"speaker ([\d.]+)", output))
    assert "Synthetic" in output
    assert after < before / 2
