"""The Speech Accent Archive: one paragraph from each speaker, in a file named by first language."""

import re
from collections.abc import Iterator
from pathlib import Path

from mi_lightning.corpora.cells import format_cells
from mi_lightning.corpora.disk import File, recordings
from mi_lightning.corpora.layout import Exclusion, Layout, MockFiles, ParsedFile
from mi_lightning.corpora.readers.tabular import read_table_file
from mi_lightning.errors import InputError, build_unknown_name_error

FILE_STEM = re.compile(r"([^\W\d_]\D*)\d+")
# The file name column and the sex column, in Kaggle's table and in the publisher's.
COLUMNS_BY_TABLE = {
    "speakers_all": ("filename", "sex"),
    "speaker_information": ("speech_sample", "gender"),
}
SEX_BY_SPELLING = {"female": "female", "famale": "female", "male": "male"}


def parse_files(files: list[File]) -> Iterator[ParsedFile]:
    sexes: dict[str, str | None] = {}
    for file in files:
        if columns := COLUMNS_BY_TABLE.get(file.stem.lower()):
            try:
                sexes |= _read_sexes(Path(file.path), *columns)
            except InputError as error:
                cause = str(error).replace(file.path, file.name)
                yield file, Exclusion(f"{file.name}, which gives each speaker's sex. {cause}")
    for file in recordings(files):
        if match := FILE_STEM.fullmatch(speaker := file.stem.lower()):
            if match[1] == "synthesized":
                yield file, Exclusion("a text-to-speech voice")
            else:
                labels = {"language": match[1], "sex": sexes.get(speaker)}
                yield file, {"id": speaker, "speaker": speaker, **labels}


def _read_sexes(path: Path, *columns: str) -> dict[str, str | None]:
    table = read_table_file(path, columns).rows
    for name in columns:
        if name not in table:
            raise build_unknown_name_error("column", name, table)
    names, sexes = (format_cells(table[name]).str.normalize("NFKC").str.lower() for name in columns)
    stems = names.str.replace(r"\.(mp3|flac|wav)$", "", regex=True)
    return dict(zip(stems, sexes.str.rstrip(".").map(SEX_BY_SPELLING), strict=True))


def list_mock_files() -> MockFiles:
    counts = {"english": 8, "spanish": 8, "arabic": 8, "mandarin": 8, "sa'a": 4, "synthesized": 1}
    speakers = [
        (language, number) for language, count in counts.items() for number in range(1, count + 1)
    ]
    lines = [
        "age,age_onset,birthplace,filename,native_language,sex,speakerid,country,file_missing?,,,",
        '40,9,"town, country",haitian,haitian,male,0,country,TRUE,,,',
    ]
    files: MockFiles = {}
    for row_number, (language, number) in enumerate(speakers, 1):
        stem = f"{language}{number}"
        sex = "famale" if row_number == 1 else ("male", "female")[number % 2]
        lines.append(f'30,9,"town, country",{stem},{language},{sex},{row_number},country,FALSE,,,')
        files[f"recordings/recordings/{stem}.mp3"] = 16.0
    return files | {"speakers_all.csv": "\n".join(lines)}


LAYOUT = Layout(
    credit="Speech Accent Archive: Weinberger, George Mason University, CC BY-NC-SA",
    source="Get the audio and speaker_information.xlsx through https://accent.gmu.edu/download/",
    conditions=("language",),
    read=parse_files,
    stand_in=list_mock_files,
    long=True,
)
