"""The files of a report, in the programs that open them."""

import csv
import shlex
import shutil
import subprocess
import sys
from base64 import b64decode
from xml.etree import ElementTree

import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st

from mi_lightning.cli import report as report_command
from mi_lightning.errors import InputError
from mi_lightning.report.content import Table
from mi_lightning.report.exports import escape_latex, format_latex
from mi_lightning.report.formatting import format_command
from mi_lightning.report.html import write_report
from mi_lightning.report.runs import read_run
from mi_lightning.results import SkippedItem

MARKUP = "=1+1<script>document.title='ran'</script>$\\x{&_%"


@pytest.fixture(scope="module")
def sweep_directory(build_estimate, build_result, store_sweep):
    """A drawn sweep whose names, paths and error are all `MARKUP`."""
    published = {"mine": 0.1, "club": 0.6, "delta": 0.5, "ksg": 0.5, "final": 0.4}
    skipped = [SkippedItem(path=MARKUP * 5, reason=MARKUP)]
    jobs = [
        build_result(build_estimate(MARKUP, **published), datasets=MARKUP, skipped=skipped),
        build_result(build_estimate("Δf0", **published)),
    ]
    run = store_sweep(jobs, errors=[MARKUP])
    write_report(run)
    return run.directory


def test_user_text_stays_text_in_csv_and_latex(sweep_directory):
    with (sweep_directory / "results.csv").open(encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert f"'{MARKUP}" in cells
    assert not any(cell.startswith(("=", "+", "@")) for cell in cells)
    assert pd.read_csv(sweep_directory / "results.csv")["mi"].tolist()[:2] == [1.0, 1.0]

    latex = (sweep_directory / "table.tex").read_text(encoding="utf-8")
    assert r"\textless{}/script\textgreater{}\$\textbackslash{}x\{\&\_\%" in latex
    assert "<" not in latex


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Δf0", r"$\Delta$f0"),
        ("<= 0.005", r"$\leq$ 0.005"),
        ("age >= 60", r"age $\geq$ 60"),
        ("[3cm]", "{[}3cm]"),
        ("Sto\u0308gbauer", r"St\"{o}gbauer"),
        ("ə", r"\miunicode{ə}{0259}"),
    ],
)
def test_escape_latex(text, expected):
    assert escape_latex(text) == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
def test_latex_compiles_with_any_character(sweep_directory, tmp_path):
    # Latin, IPA, Greek and Cyrillic, with a Chinese character and an emoji.
    characters = "".join(map(chr, range(0x460))) + "声🙂…\N{EN DASH}"
    rows = [[characters[start : start + 40]] for start in range(0, len(characters), 40)]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        + (sweep_directory / "table.tex").read_text(encoding="utf-8")
        + format_latex([Table("Δ and ə", ["ð"], rows)])
        + r"\end{document}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert process.returncode == 0, process.stdout[-800:]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_page_is_self_contained_and_fits_viewport(sweep_directory):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((sweep_directory / "report.html").as_uri())

        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.locator("script").count() == 0
        assert MARKUP in page.locator(".answer").inner_text()
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        images = page.evaluate("[...document.images].map(i => [i.naturalWidth, i.src])")
        browser.close()

    assert len(images) == len(list(sweep_directory.glob("figures/*.pdf"))) == 3
    for natural_width, source in images:
        drawing = ElementTree.fromstring(b64decode(source.partition(",")[2]))
        assert natural_width > 0
        assert "<script>" in "".join(drawing.itertext())


def test_command_redraws_moved_run(sweep_directory, tmp_path, monkeypatch):
    ignore = shutil.ignore_patterns("*.html")
    moved = shutil.copytree(sweep_directory, tmp_path / "moved", ignore=ignore)
    monkeypatch.setattr(sys, "argv", ["mi-lightning-report", str(moved)])
    report_command.main()
    assert (moved / "report.html").read_bytes() == (sweep_directory / "report.html").read_bytes()


def test_sweep_without_finished_job_has_report(store_sweep):
    page = write_report(store_sweep([], errors=["There is no set 'zzz'."])).read_text()
    assert "No job finished" in page
    assert "zzz" in page


def test_directory_without_result_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        read_run(tmp_path)


@pytest.mark.parametrize("name", ["features.parquet", "history.csv"])
def test_damaged_file_is_named(copy_format_1, name):
    directory = copy_format_1("estimate")
    (directory / name).write_bytes(b"")
    with pytest.raises(InputError, match=f"{name} is damaged"):
        write_report(read_run(directory))


def test_terminal_does_not_import_matplotlib(sweep_directory):
    script = (
        "import sys, pathlib; from mi_lightning.report import runs, terminal;"
        "terminal.print_run(runs.read_run(pathlib.Path(sys.argv[1])));"
        "sys.exit('matplotlib' in sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, sweep_directory], capture_output=True, check=False
    )
    assert process.returncode == 0, process.stderr


def test_format_command_drops_redundant_quotes():
    arguments = ["mi-lightning", "pair.x=['f0_mean','hnr']", "pair.y='label:sex'", "where.id='01'"]
    expected = "mi-lightning 'pair.x=[f0_mean,hnr]' pair.y=label:sex \"where.id='01'\""
    assert format_command(shlex.join(arguments)) == expected


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(["true", "Null", "1e3", "inf", "label:a", "a_*", "a b", "$x", "e3", "a,b"])
        | st.text("ab1:.-*$!`= ", min_size=1, max_size=30),
        min_size=1,
        max_size=5,
    )
)
def test_format_command_preserves_meaning_in_shell_and_hydra(values):
    arguments = [f"key{index}='{value}'" for index, value in enumerate(values)]
    command = format_command(shlex.join(["printf", r"%s\n", *arguments]))
    output = subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=True)
    overrides = OverridesParser.create().parse_overrides(output.stdout.splitlines())
    assert [override.value() for override in overrides] == values
