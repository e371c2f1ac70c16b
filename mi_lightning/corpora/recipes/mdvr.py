"""MDVR-KCL: phone calls in which 16 people with Parkinson's and 21 controls read, and converse."""

import math
import re
from collections.abc import Iterator

from mi_lightning.audio import AudioError, read_header
from mi_lightning.corpora.disk import File, recordings
from mi_lightning.corpora.layout import Exclusion, Layout, MockFiles, ParsedFile

# One name lacks the first underscore, and some copies add an excerpt number.
FILE_STEM = re.compile(r"(ID\d\d)_?(hc|pd)_(\d)_\d_\d(_\d+)?")
TASKS = {"readtext": "reading", "spontaneousdialogue": "dialogue"}
# A recording starts with the call. These are the latest reported starts of each task, in seconds.
TASK_START_SECONDS = {"reading": 44.0, "dialogue": 33.0, None: 44.0}
# Complete calls last 73 s or more, so a shorter file has already been trimmed.
MIN_CALL_SECONDS = 65.0


def parse_files(files: list[File]) -> Iterator[ParsedFile]:
    matches = [
        (file, _find_task(file), match)
        for file in recordings(files)
        if (match := FILE_STEM.fullmatch(file.stem))
    ]
    complete_calls = {(task, match[1]) for _, task, match in matches if not match[4]}
    for file, task, match in matches:
        speaker, group, stage, excerpt = match.groups("")
        if excerpt and (task, speaker) in complete_calls:
            yield file, Exclusion("an excerpt of a recording that is present in full")
            continue
        includes_opening = not excerpt and _is_complete_call(file)
        utterance = {
            "id": f"{task or 'call'}/{speaker}{excerpt}",
            "start": TASK_START_SECONDS[task] if includes_opening else math.nan,
            "speaker": speaker,
            "diagnosis": "parkinsons" if group == "pd" else "control",
            "severity": f"stage_{stage}" if group == "pd" else "none",
            "task": task,
        }
        yield file, utterance


def _find_task(file: File) -> str | None:
    return next((TASKS[name] for name in map(str.lower, file.directories) if name in TASKS), None)


def _is_complete_call(file: File) -> bool:
    try:
        return read_header(file.path).duration >= MIN_CALL_SECONDS
    except AudioError:
        return False  # It is reported, with the reason, when it is decoded.


def list_mock_files() -> MockFiles:
    patients = (2, 4, 6, 7, 13, 16, 17, 18, 20, 24, 27, 29, 30, 32, 33, 34)
    files: MockFiles = {}
    for number in range(37):
        group, stage = ("pd", 2 + number % 3) if number in patients else ("hc", 0)
        name = f"ID{number:02}_{group}_{stage}_{'1_1' if number == 31 else '0_0'}.wav"
        files[f"26-29_09_2017_KCL/ReadText/{group.upper()}/{name}"] = 12.0
        if number != 18:
            name = name.replace("ID22_", "ID22")
            files[f"26-29_09_2017_KCL/SpontaneousDialogue/{group.upper()}/{name}"] = 12.0
    return files


LAYOUT = Layout(
    credit="MDVR-KCL: Jaeger, Trivedi and Stadtschnitzer (2019), CC BY 4.0",
    source="Get 26_29_09_2017_KCL.zip from https://zenodo.org/records/2867216",
    conditions=("diagnosis", "task"),
    read=parse_files,
    stand_in=list_mock_files,
    long=True,
    archive=(
        "https://zenodo.org/records/2867216/files/26_29_09_2017_KCL.zip",
        "md5:98c51bdd2b092b93f8bb038dea4505fa",
    ),
)
