"""UA-Speech: 15 speakers with dysarthria and 13 controls say single words, on seven microphones."""

import re
from collections import defaultdict
from collections.abc import Iterator

from mi_lightning.corpora.disk import File, recordings
from mi_lightning.corpora.layout import SEX_BY_CODE, Exclusion, Layout, MockFiles, ParsedFile

FILE_STEM = re.compile(r"(C?([FM])\d\d)_(B[123]_(?:D\d|L[A-Z]|C\d+|[CU]W\d+))_M(\d)")
MLF_ENTRY = re.compile(r'_(B[123]_[A-Z]+\d*)_M\d\.lab"\s+(\S+)')
# Best first. Only M5 to M7 recorded everyone, and denoising alters jitter, shimmer and noise.
MICROPHONE_PREFERENCE = "5673824190"
VERSIONS = ("original", "normalized", "noisereduce")
VERSION_NAME = re.compile("|".join(VERSIONS))
# The publisher's four grades of intelligibility, from very low to high.
SPEAKERS_BY_SEVERITY = {
    "very_severe": ("M04", "F03", "M12", "M01"),
    "severe": ("M07", "F02", "M16"),
    "moderate": ("M05", "F04", "M11"),
    "mild": ("M09", "M14", "M08", "M10", "F05"),
}
SEVERITY_BY_SPEAKER = {
    speaker: grade for grade, speakers in SPEAKERS_BY_SEVERITY.items() for speaker in speakers
}
RECORDING_CONFOUND = (
    "UA-Speech's controls and patients were recorded under different conditions, so that even "
    "the silence predicts the diagnosis (Schu and others, arXiv:2211.08833). Dependence on "
    "diagnosis or severity may reflect the recording and not the speech."
)


def parse_files(files: list[File]) -> Iterator[ParsedFile]:
    # Uncommon words differ between blocks, so a word is known by its block and code.
    words = dict(
        pair
        for file in files
        if file.extension == "mlf"
        for pair in MLF_ENTRY.findall(file.read_text())
    )
    files_by_version = defaultdict(list)
    for file in recordings(files):
        if match := FILE_STEM.fullmatch(file.stem):
            version_names = VERSION_NAME.findall("/".join(file.directories).lower())
            files_by_version[version_names[-1] if version_names else VERSIONS[0]].append(
                (file, *match.groups())
            )

    # All speakers use one version, or processing would be confounded with the diagnosis.
    selected = max(
        VERSIONS, key=lambda version: len({entry[1] for entry in files_by_version[version]})
    )
    for version in VERSIONS:
        exclusion = Exclusion(f"the {version} version, since {selected} is used for all speakers")
        for file, speaker, sex, prompt, microphone in files_by_version[version]:
            if version != selected:
                yield file, exclusion
                continue
            is_control = speaker.startswith("C")
            utterance = {
                "id": f"{speaker}_{prompt}",
                "rank": MICROPHONE_PREFERENCE.index(microphone),
                "speaker": speaker,
                "sex": SEX_BY_CODE[sex],
                "diagnosis": "control" if is_control else "dysarthria",
                "severity": "none" if is_control else SEVERITY_BY_SPEAKER.get(speaker),
                "text": words.get(prompt, "").lower() or None,
            }
            yield file, utterance


def list_mock_files() -> MockFiles:
    controls = [f"CF{n:02}" for n in range(2, 6)] + [
        f"CM{n:02}" for n in (1, 4, 5, 6, 8, 9, 10, 12, 13)
    ]
    codes = {"D1": "ONE", "LA": "ALPHA", "CW1": "COMMON", "UW1": "RARE{}"}
    files: MockFiles = {}
    for speaker in [*SEVERITY_BY_SPEAKER, *controls]:
        words = {
            f"{speaker}_B{block}_{code}": word.format(block)
            for block in (1, 2, 3)
            for code, word in codes.items()
        }
        files |= {f"UASpeech/audio/original/{speaker}/{name}_M5.wav": 1.0 for name in words}
        files[f"UASpeech/audio/original/{speaker}/{speaker}_B1_D1_M6.wav"] = 1.0
        files[f"UASpeech/audio/noisereduce/{speaker}/{speaker}_B1_D1_M5.wav"] = 1.0
        files[f"UASpeech/mlf/{speaker}/{speaker}_word.mlf"] = "#!MLF!#\n" + "".join(
            f'"*/{name}_M5.lab"\n{word}\n.\n' for name, word in words.items()
        )
    return files | {"UASpeech/audio/original/F03/F03_B3_C3_M5.wav": ""}


LAYOUT = Layout(
    credit="UA-Speech: Kim and others (2008), under an agreement with the University of Illinois",
    source="Ask at https://speechtechnology.web.illinois.edu/uaspeech/ for the original version",
    conditions=("diagnosis",),
    read=parse_files,
    stand_in=list_mock_files,
    notes=(RECORDING_CONFOUND,),
)
