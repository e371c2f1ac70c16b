"""Reading a manifest: a table with a row for each recording or segment."""

from dataclasses import dataclass

from mi_lightning.corpora.corpus import Corpus
from mi_lightning.corpora.disk import resolve_parent
from mi_lightning.corpora.readers.assembly import CorpusAssembler
from mi_lightning.corpora.readers.json_lines import SKIP_REASON_COLUMN, is_json_lines
from mi_lightning.corpora.readers.segments import build_segment_corpus, list_base_directories
from mi_lightning.corpora.readers.speakers import get_speaker_column_name
from mi_lightning.corpora.readers.tabular import read_table_file
from mi_lightning.corpora.settings import ReaderSettings
from mi_lightning.errors import InputError, build_unknown_name_error


@dataclass(frozen=True)
class ManifestReader:
    """Reads the manifest at `settings.path`. Relative paths start from its directory."""

    settings: ReaderSettings

    def read_corpus(self) -> Corpus:
        path = resolve_parent(str(self.settings.path))
        expected = {"path", get_speaker_column_name(self.settings)}
        rows, notes, input_files = read_table_file(path, expected, self.settings.sheet)
        if "path" not in rows and SKIP_REASON_COLUMN in rows:
            rows["path"] = None
        if "path" not in rows:
            error = build_unknown_name_error("column", "path", rows)
            raise InputError(f"{path} names no audio. {error} Name the column of audio files path.")
        assembler = CorpusAssembler("manifest", path, self.settings, notes, input_files)
        # NeMo and lhotse write paths relative to the directory in which they ran.
        directories = list_base_directories(path.parent) if is_json_lines(path) else [path.parent]
        return build_segment_corpus(rows, assembler, directories)
