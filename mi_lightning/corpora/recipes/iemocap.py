"""IEMOCAP: five pairs of actors in dialogue, one file per turn, with emotions in label files."""

import re
from collections.abc import Iterator

from mi_lightning.corpora.disk import File, recordings
from mi_lightning.corpora.layout import SEX_BY_CODE, Exclusion, Layout, MockFiles, ParsedFile

DIALOGUE_STEM = r"Ses(0[1-5])[FM]_(impro|script)\d\d(?:_\d)?[ab]?"
# The letter after the session is the actor with motion markers. The last one is the speaker.
TURN_STEM = re.compile(DIALOGUE_STEM + r"_([FM])\d{3}")
EMOTION_LINE = re.compile(r"^\[[^]\n]*\]\s+(Ses\w+)\s+(\w{3})\s", re.MULTILINE)
TRANSCRIPT_LINE = re.compile(r"^(Ses\w+) \[[^]\n]*\]:[ \t]*(\S.*?)\s*$", re.MULTILINE)
# Turns on which the raters had no majority are marked xxx, and get no emotion.
EMOTIONS = {
    "neu": "neutral",
    "hap": "happy",
    "exc": "excited",
    "sad": "sad",
    "ang": "angry",
    "fru": "frustrated",
    "fea": "fearful",
    "sur": "surprised",
    "dis": "disgust",
    "oth": "other",
}
TASKS = {"impro": "improvised", "script": "scripted"}


def parse_files(files: list[File]) -> Iterator[ParsedFile]:
    def read_annotations(directory: str, pattern: re.Pattern[str]) -> dict[str, str]:
        # Subdirectories hold the votes of individual raters.
        label_files = [
            file
            for file in files
            if file.extension == "txt" and file.directories[-1:] == (directory,)
        ]
        return dict(line for file in label_files for line in pattern.findall(file.read_text()))

    emotion_codes, transcripts = (
        read_annotations("EmoEvaluation", EMOTION_LINE),
        read_annotations("transcriptions", TRANSCRIPT_LINE),
    )
    for file in recordings(files):
        if match := TURN_STEM.fullmatch(file.stem):
            session, task, sex = match.groups()
            utterance = {
                "id": file.stem,
                "speaker": f"Ses{session}{sex}",
                "emotion": EMOTIONS.get(emotion_codes.get(file.stem, "")),
                "sex": SEX_BY_CODE[sex],
                "task": TASKS[task],
                "text": transcripts.get(file.stem, "").lower() or None,
            }
            yield file, utterance
        elif re.fullmatch(DIALOGUE_STEM, file.stem):
            yield file, Exclusion("a whole dialogue, whose turns are read instead")


def list_mock_files() -> MockFiles:
    files: MockFiles = {}
    codes = ("neu", "ang", "sad", "fru", "exc", "hap", "xxx")
    for session in range(1, 6):
        session_directory = f"IEMOCAP_full_release/Session{session}"
        for name in (f"Ses0{session}F_impro05a", f"Ses0{session}M_script01_1b"):
            turns = [
                (f"{name}_{sex}{n:03}", code) for sex in "FM" for n, code in enumerate(codes * 2)
            ]
            files |= {
                f"{session_directory}/sentences/wav/{name}/{turn}.wav": 1.2 for turn, _ in turns
            }
            files[f"{session_directory}/dialog/wav/{name}.wav"] = 3.0
            files[f"{session_directory}/dialog/EmoEvaluation/._{name}.txt"] = "\0\5\26\7"
            files[f"{session_directory}/dialog/EmoEvaluation/{name}.txt"] = "".join(
                f"[1.0 - 2.2]\t{turn}\t{code}\t[2.5, 2.5, 2.5]\nC-E1:\tOther;\t()\n\n"
                for turn, code in turns
            )
            files[f"{session_directory}/dialog/transcriptions/{name}.txt"] = "M: Hm.\n" + "".join(
                f"{turn} [001.0-002.2]: Line {turn[-1]}.\n" for turn, _ in turns
            )
    return files


LAYOUT = Layout(
    credit="IEMOCAP: Busso and others (2008), under an agreement with USC",
    source="Apply at https://sail.usc.edu/iemocap/iemocap_release.htm",
    conditions=("emotion", "sex"),
    read=parse_files,
    stand_in=list_mock_files,
)
