"""List the published corpora, download the open ones, or write synthetic mock corpora."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from mi_lightning.corpora.settings import DATA_ROOT
from mi_lightning.errors import exit_on_input_error

HELP = {
    "status": "Show what was found, with speakers, hours and labels.",
    "download": "Download, verify and unpack the corpora that need no application.",
    "demo": "Write small synthetic mocks of all the corpora, in their real layouts.",
}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    # Accept Hydra's key=value syntax, as the main command does.
    normalized = [
        f"--{argument}" if argument.startswith("data_root=") else argument for argument in arguments
    ]
    options = _build_parser().parse_args(normalized)
    with exit_on_input_error():
        # Imported late, so that --help answers at once.
        from mi_lightning.corpora.commands import (
            download_corpora,
            print_corpus_status,
            write_mock_corpora,
        )

        match options.command:
            case "status":
                print_corpus_status(options.names, options.data_root)
            case "download":
                download_corpora(options.names, options.data_root)
            case "demo":
                write_mock_corpora(options.directory)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mi-lightning-data", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("status", "download"):
        command = commands.add_parser(name, help=HELP[name], description=HELP[name])
        command.add_argument("names", nargs="*", metavar="CORPUS", help="only these corpora")
        command.add_argument(
            "--data-root",
            "--data_root",
            type=Path,
            default=DATA_ROOT,
            metavar="DIR",
            help="holds one directory per corpus; data_root=DIR works too (default: %(default)s)",
        )
    command = commands.add_parser("demo", help=HELP["demo"], description=HELP["demo"])
    command.add_argument(
        "directory", type=Path, metavar="DIR", help="a new directory to write them in"
    )
    return parser
