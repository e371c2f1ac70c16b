"""Every `sh` and `python` block of the docs runs, in order, on synthetic data."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mi_lightning.corpora.corpus import SYNTHETIC_MARKER_FILE
from mi_lightning.corpora.settings import SyntheticSettings
from mi_lightning.corpora.synthetic import read_synthetic

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted((ROOT / "docs").rglob("*.md"))
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def write_vowels(directory):
    """A mock of a clinician's directory and manifest: one file for each of 40 people."""
    voices = read_synthetic(SyntheticSettings(speakers=40, utterances=1), None).rows
    lines = ["path,speaker,diagnosis,age,sex"]
    for number, voice in voices.iterrows():
        group = directory / ("HC_AH" if voice["diagnosis"] == "control" else "PD_AH")
        group.mkdir(parents=True, exist_ok=True)
        (group / SYNTHETIC_MARKER_FILE).touch()
        path = shutil.copyfile(voice["path"], group / f"AH_{number}{Path(voice['path']).suffix}")
        lines.append(f"{path},s{number},{group.name[:2]},{40 + number % 31},{voice['sex']}")
    (directory / "manifest.csv").write_text("\n".join(lines))


def write_kaldi_directory(directory, vowel_directory):
    """A mock of speechocean762, from the vowels: 20 children and 20 adults."""
    paths = sorted(vowel_directory.glob("*/AH_*"))
    columns = {
        "wav.scp": paths,
        "utt2spk": range(len(paths)),
        "spk2age": [6 + number % 10 + 15 * (number % 4 > 1) for number in range(len(paths))],
        "spk2gender": "fm" * (len(paths) // 2),
    }
    directory.mkdir(parents=True)
    for name, values in columns.items():
        (directory / name).write_text("".join(f"{key} {v}\n" for key, v in enumerate(values)))


@pytest.mark.skipif(not shutil.which("bash"), reason="the examples are written for bash")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
def test_code_blocks_run(page, tmp_path, mock_corpora):
    shutil.copy(ROOT / "train.py", tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    # The demo command finds its work done, which saves writing it again for each page.
    for name in ("data", "demo_data"):
        (tmp_path / name).symlink_to(mock_corpora)
    write_vowels(tmp_path / "pd_vowels")
    write_kaldi_directory(tmp_path / "speechocean762/train", tmp_path / "pd_vowels")
    # One program per page, so that later Python blocks see the names of earlier ones.
    program = "import subprocess\n"
    for language, code in BLOCK.findall(page.read_text()):
        command = ["bash", "-euo", "pipefail", "-c", code]
        program += code if language == "python" else f"subprocess.run({command!r}, check=True)\n"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    process = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        check=False,
    )

    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        linked = page.parent / name if name else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
            assert anchor in slugs, target
