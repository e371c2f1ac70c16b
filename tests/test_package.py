"""The package as it is installed."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.skipif(not shutil.which("uv"), reason="builds the wheel with uv")
def test_wheel_runs_a_job_outside_the_checkout(tmp_path, gaussian_table):
    source = tmp_path / "source"
    for name in ("mi_lightning", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = ["uv", "build", "--quiet", "--wheel", "--python", sys.executable, "-o", tmp_path]
    subprocess.run([*build, source], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
        modules = {name for name in wheel.namelist() if name.endswith(".py")}
    assert modules == {
        path.relative_to(source).as_posix()
        for path in source.rglob("mi_lightning/**/*.py")
        if "build" not in path.parts
    }
    shutil.rmtree(source)

    script = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = script["mi-lightning"].split(":")
    code = f"import {module} as cli; print(cli.__file__); cli.{function}()"
    job = ["datasets=table", f"path={gaussian_table}", "pair.x=a_0", "pair.y=label:group"]
    output = subprocess.check_output([sys.executable, "-c", code, *job], cwd=tmp_path, text=True)

    assert output.startswith(str(tmp_path))
    assert len(list(tmp_path.glob("outputs/*/report.html"))) == 1
