"""Settings of the corpus readers. Hydra uses these classes as schemas, so imports stay light."""

from dataclasses import dataclass, field, fields

from mi_lightning.errors import InputError

DATA_ROOT = "data"
USER_DATA_KINDS = ("folder", "manifest", "table", "kaldi")


@dataclass
class ReaderSettings:
    """How user data is read. Each field is a top-level key of the command line.

    Attributes:
        path: The audio directory, manifest, feature table or Kaldi directory.
        pattern: Captures the speaker and the labels from each file's path in a directory.
        speaker: The column or capture that identifies the speaker, or "unique" if every
            recording is of a different person.
        speaker_pattern: Captures `@speaker@` from the values of that column.
        speaker_table: A table with one row per speaker, whose columns are joined to the rows.
        sheet: The name of the worksheet to read from a workbook.
        case_sensitive: Label columns whose values are not merged by case and spacing.
    """

    path: str | None = None
    pattern: str | None = None
    speaker: str | None = None
    speaker_pattern: str | None = None
    speaker_table: str | None = None
    sheet: str | None = None
    case_sensitive: list[str] = field(default_factory=list)

    def validate_for(self, kind: str | None) -> None:
        """Raise InputError unless the settings apply to `kind`, which is None for named corpora."""
        if kind is None:
            if keys := [key.name for key in fields(ReaderSettings) if getattr(self, key.name)]:
                choices = ", ".join(f"datasets={name}" for name in USER_DATA_KINDS)
                raise InputError(f"{keys[0]} describes your own data. Add one of: {choices}.")
        elif self.path is None:
            raise InputError(f"datasets={kind} needs your data. Name it with path=...")
        elif self.pattern is not None and kind != "folder":
            raise InputError(
                "pattern reads labels from file paths, so it needs datasets=folder. "
                "To take the speaker from part of a column, set speaker_pattern."
            )
        elif self.sheet is not None and kind not in ("manifest", "table"):
            raise InputError("sheet selects a worksheet, so it needs datasets=manifest or table.")


@dataclass
class SyntheticSettings:
    """Parameters of the synthetic corpus.

    Attributes:
        coupling: The correlation of each filter trait with its source trait, from 0 to 1.
        speakers: The number of speakers.
        utterances: The number of utterances per speaker.
        seed: Seeds the generation of the corpus. A job's `seed` only samples from it.
    """

    coupling: float = 0.8
    speakers: int = 24
    utterances: int = 24
    seed: int = 0
