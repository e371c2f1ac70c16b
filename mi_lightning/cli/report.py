"""mi-lightning-report: redraw the report of a stored job or sweep."""

from argparse import ArgumentParser
from pathlib import Path

from mi_lightning.errors import exit_on_input_error


def main() -> None:
    parser = ArgumentParser(
        prog="mi-lightning-report",
        description="Redraw the page, figures and tables of a stored job or sweep.",
    )
    parser.add_argument("directory", type=Path, help="the run's output directory")
    directory = parser.parse_args().directory
    with exit_on_input_error():
        # Imported here, so that --help answers at once.
        from mi_lightning.report.html import write_report
        from mi_lightning.report.runs import read_run
        from mi_lightning.report.terminal import print_run

        run = read_run(directory)
        write_report(run)
        print_run(run)
        if count := sum(job.error is not None for job in run.sweep_jobs):
            print(f"{count} of {len(run.sweep_jobs)} jobs failed. The report has their errors.")
