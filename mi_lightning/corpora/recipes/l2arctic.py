"""L2-ARCTIC: 24 speakers of six first languages read English sentences, and most tell a story."""

import re
from collections.abc import Iterator

from mi_lightning.corpora.disk import File, recordings
from mi_lightning.corpora.layout import Layout, MockFiles, ParsedFile

SENTENCE_STEM = re.compile(r"arctic_[ab]\d{4}")
# Two women, then two men. The corpus gives these facts only in its README.
SPEAKERS_BY_LANGUAGE = {
    "arabic": ("SKA", "ZHAA", "ABA", "YBAA"),
    "mandarin": ("LXC", "NCC", "BWC", "TXHC"),
    "hindi": ("SVBI", "TNI", "ASI", "RRBI"),
    "korean": ("HJK", "YDCK", "HKK", "YKWK"),
    "spanish": ("MBMPS", "NJS", "EBVS", "ERMS"),
    "vietnamese": ("PNV", "THV", "HQTV", "TLV"),
}
SPEAKER_LABELS = {
    speaker: {"speaker": speaker, "language": language, "sex": "female" if index < 2 else "male"}
    for language, speakers in SPEAKERS_BY_LANGUAGE.items()
    for index, speaker in enumerate(speakers)
}


def parse_files(files: list[File]) -> Iterator[ParsedFile]:
    # Everyone reads the same sentences, so one transcript of each is enough.
    transcripts = {
        f.stem: f for f in files if f.extension == "txt" and "transcript" in f.directories
    }
    texts = {stem: file.read_text().strip().lower() or None for stem, file in transcripts.items()}
    for file in recordings(files):
        # CMU ARCTIC has the same sentences, so only a known speaker's directory counts.
        is_reading = SENTENCE_STEM.fullmatch(file.stem)
        names = reversed(file.directories) if is_reading else [file.stem]
        if speaker := next(
            (name.upper() for name in names if name.upper() in SPEAKER_LABELS), None
        ):
            utterance = {
                "id": f"{speaker}/{file.stem if is_reading else 'suitcase'}",
                **SPEAKER_LABELS[speaker],
                "task": "reading" if is_reading else "story",
                "text": texts.get(file.stem),
            }
            yield file, utterance


def list_mock_files() -> MockFiles:
    files: MockFiles = {}
    for speaker in SPEAKER_LABELS:
        speaker_directory = f"{speaker}/{speaker}" if speaker == "ABA" else speaker
        for number in range(1, 13):
            files[f"{speaker_directory}/wav/arctic_a{number:04}.wav"] = 1.2
            files[f"{speaker_directory}/transcript/arctic_a{number:04}.txt"] = f"Sentence {number}"
    return files | {"suitcase_corpus/wav/aba.wav": 14.0, "suitcase_corpus/wav/lxc.wav": 14.0}


LAYOUT = Layout(
    credit="L2-ARCTIC: Zhao and others (2018), CC BY-NC 4.0",
    source="Fill in the form at https://psi.engr.tamu.edu/l2-arctic-corpus/",
    conditions=("language", "sex"),
    read=parse_files,
    stand_in=list_mock_files,
    long=True,
)
