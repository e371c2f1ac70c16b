"""RAVDESS: 24 actors say two sentences with eight emotions. All labels are in the file's name."""

import re
from collections.abc import Iterator

from mi_lightning.corpora.disk import File, recordings
from mi_lightning.corpora.layout import Exclusion, Layout, MockFiles, ParsedFile

FILE_STEM = re.compile(r"(0[1-3]-0[12])-0([1-8])-0([12])-0([12])-\d\d-(\d\d)")
AUDIO_ONLY_SPEECH = "03-01"
EMOTIONS = ("neutral", "calm", "happy", "sad", "angry", "fearful", "disgust", "surprised")
INTENSITIES = ("normal", "strong")
SENTENCES = ("kids are talking by the door", "dogs are sitting by the door")
# The published archive holds this recording under two names.
DUPLICATE_STEMS = {"03-01-03-01-02-02-07": "03-01-03-01-02-01-07"}


def parse_files(files: list[File]) -> Iterator[ParsedFile]:
    for file in recordings(files):
        if not (match := FILE_STEM.fullmatch(file.stem)):
            continue
        modality, emotion, intensity, sentence, actor = match.groups()
        if modality != AUDIO_ONLY_SPEECH:
            yield file, Exclusion("song or video")
            continue
        utterance = {
            "id": DUPLICATE_STEMS.get(file.stem, file.stem),
            "speaker": actor,
            "emotion": EMOTIONS[int(emotion) - 1],
            "sex": "male" if int(actor) % 2 else "female",
            "intensity": INTENSITIES[int(intensity) - 1],
            "text": SENTENCES[int(sentence) - 1],
        }
        yield file, utterance


def list_mock_files() -> MockFiles:
    speech = [
        f"Actor_{actor:02}/03-01-{emotion:02}-01-{sentence:02}-01-{actor:02}.wav"
        for actor in range(1, 25)
        for emotion in range(1, 9)
        for sentence in (1, 2)
    ]
    song = "Actor_01/03-02-01-01-01-01-01.wav"
    second_copy = f"audio_speech_actors_01-24/{speech[0]}"
    return dict.fromkeys([*speech, song, second_copy], 1.2)


LAYOUT = Layout(
    credit="RAVDESS: Livingstone and Russo (2018), CC BY-NC-SA 4.0",
    source="Get Audio_Speech_Actors_01-24.zip from https://zenodo.org/records/1188976",
    conditions=("emotion", "sex"),
    read=parse_files,
    stand_in=list_mock_files,
    archive=(
        "https://zenodo.org/records/1188976/files/Audio_Speech_Actors_01-24.zip",
        "md5:bc696df654c87fed845eb13823edef8a",
    ),
)
