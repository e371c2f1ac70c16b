"""Finds the reader for a name: a published corpus in `recipes`, or a kind of user data."""

import pkgutil
from collections.abc import Collection, Iterable
from importlib import import_module
from pathlib import Path

from mi_lightning.corpora import recipes
from mi_lightning.corpora.corpus import Corpus, CorpusReader
from mi_lightning.corpora.layout import Layout, LayoutReader
from mi_lightning.corpora.readers.directory import DirectoryReader
from mi_lightning.corpora.readers.kaldi import KaldiReader
from mi_lightning.corpora.readers.manifest import ManifestReader
from mi_lightning.corpora.readers.table import TableReader
from mi_lightning.corpora.settings import ReaderSettings
from mi_lightning.errors import InputError, build_unknown_name_error

_AUDIO_READERS = {"folder": DirectoryReader, "manifest": ManifestReader, "kaldi": KaldiReader}


def create_reader(
    kind: str, settings: ReaderSettings, labels: Collection[str] = ()
) -> CorpusReader:
    """Return the reader for one of USER_DATA_KINDS. `labels` is passed to `TableReader`."""
    settings.validate_for(kind)
    return TableReader(settings, labels) if kind == "table" else _AUDIO_READERS[kind](settings)


def load_layouts(names: Iterable[str] = ()) -> dict[str, Layout]:
    """Import the layouts of the published corpora in `names`, or of all if it is empty."""
    available = [module.name for module in pkgutil.iter_modules(recipes.__path__)]
    layouts = {}
    for name in list(names) or available:
        if name not in available:
            raise build_unknown_name_error("corpus", name, available)
        layouts[name] = import_module(f"{recipes.__name__}.{name}").LAYOUT
    return layouts


def find_corpus_directory(name: str, data_root: str | Path) -> Path:
    """Return the directory `name` in `data_root`, matching its name in any letter case."""
    root = Path(data_root).expanduser().resolve()
    return max(root.glob(name, case_sensitive=False), default=root / name)


def describe_source(name: str, layout: Layout) -> str:
    """Return instructions for obtaining a corpus."""
    command = f", or run: mi-lightning-data download {name}" if layout.archive else ""
    return f"{layout.source}{command}"


def read_corpora(names: Iterable[str], data_root: str | Path) -> list[Corpus]:
    """Read the published corpora in `names`, or raise one error that names all missing ones."""
    corpora, failures = [], []
    for name, layout in load_layouts(names).items():
        try:
            directory = find_corpus_directory(name, data_root)
            corpora.append(LayoutReader(name, layout, directory).read_corpus())
        except InputError as error:
            failures.append(f"- {name}: {error}\n  {describe_source(name, layout)}\n")
    if failures:
        raise InputError(
            f"Corpora are missing:\n{''.join(failures)}"
            "Unpack each into its directory, or set data_root to the directory that holds them.\n"
            "To try synthetic mock corpora first, run: mi-lightning-data demo demo_data\n"
            "Then add data_root=demo_data to this command."
        )
    return corpora
