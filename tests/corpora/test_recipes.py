"""The six recipes, on placeholder files and on the real files in ../shared."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from mi_lightning.corpora import recipes
from mi_lightning.corpora.catalogue import load_layouts, read_corpora
from mi_lightning.errors import InputError


def read_recipe(name, root):
    (corpus,) = read_corpora([name], root)
    return corpus, corpus.rows.set_index("id")


def join_skip_reasons(corpus):
    return " | ".join(entry["reason"] for entry in corpus.skipped)


def test_ravdess_deduplicates_recordings(write_files):
    root = write_files(
        "RAVDESS/wrap/Actor_12/03-01-06-02-02-01-12.WAV",
        "RAVDESS/audio_speech_actors_01-24/Actor_12/03-01-06-02-02-01-12.mp3",
        "RAVDESS/Actor_12/03-02-06-02-02-01-12.wav",
        "RAVDESS/Actor_12/._03-01-01-01-01-01-12.wav",
        "RAVDESS/__MACOSX/Actor_12/03-01-02-01-01-01-12.wav",
        "RAVDESS/Actor_07/03-01-03-01-02-01-07.wav",
        "RAVDESS/Actor_07/03-01-03-01-02-02-07.wav",
        "RAVDESS/Actor_07/03-01-09-01-02-02-07.wav",
        texts={"RAVDESS/Actor_07/03-01-04-01-01-01-07.wav": ""},
    )
    corpus, rows = read_recipe("ravdess", root)
    assert rows[["speaker", "emotion", "sex", "intensity"]].to_numpy().tolist() == [
        ["07", "happy", "male", "normal"],
        ["12", "fearful", "female", "strong"],
    ]
    assert rows["path"].iloc[1].endswith(".WAV")
    assert rows["text"].str.startswith("dogs").all()
    for reason in ("empty file", "not named like", "1 left out: song", "2 left out: the same"):
        assert reason in join_skip_reasons(corpus)
    assert not corpus.synthetic


def test_iemocap_takes_speaker_from_last_field(write_files):
    session = "iemocap/IEMOCAP_full_release/Session5"
    turns = ["Ses05F_impro05a_M003", "Ses05F_impro05a_F000", "Ses05M_script01_1b_F000"]
    root = write_files(
        *(f"{session}/sentences/wav/x/{turn}.wav" for turn in turns),
        f"{session}/sentences/wav/x/{turns[0]}.pk",
        f"{session}/dialog/wav/Ses05F_impro05a.wav",
        texts={
            f"{session}/dialog/EmoEvaluation/a.txt": "% [START - END] TURN\r\n"
            f"[6.2 - 8.2]\t{turns[0]}\texc\t[2.5, 2.5, 2.5]\r\nC-E2:\tNeutral;\t()\r\n"
            f"[9.2 - 9.9]\t{turns[1]}\txxx\t[2.5, 2.5, 2.5]\r\n",
            f"{session}/dialog/EmoEvaluation/Categorical/a.txt": f"[1 - 2]\t{turns[1]}\tsad\t[1]\n",
            f"{session}/dialog/transcriptions/a.txt": f"{turns[1]} [1-2]:\r\nM: Hm.\r\n"
            f"{turns[0]} [006.2-008.2]: Excuse me.\r\nSes05F_impro05a_FXX0 [1-2]: No audio.\r\n",
        },
    )
    corpus, rows = read_recipe("iemocap", root)
    assert rows.loc[turns, ["speaker", "emotion", "text"]].fillna("").to_numpy().tolist() == [
        ["Ses05M", "excited", "excuse me."],
        ["Ses05F", "", ""],
        ["Ses05F", "", ""],
    ]
    assert len(rows) == 3
    assert "whole dialogue" in join_skip_reasons(corpus)


def test_l2arctic_takes_speaker_from_directory_or_story_name(write_files):
    root = write_files(
        "l2arctic/ABA/ABA/wav/arctic_a0001.wav",
        "l2arctic/THV/wav/arctic_a0001.wav",
        "l2arctic/suitcase_corpus/wav/thv.wav",
        "l2arctic/cmu_us_bdl_arctic/wav/arctic_a0001.wav",
        texts={"l2arctic/THV/transcript/arctic_a0001.txt": "A Sentence\n"},
    )
    corpus, rows = read_recipe("l2arctic", root)
    assert rows[["speaker", "language", "sex", "text"]].fillna("").to_numpy().tolist() == [
        ["ABA", "arabic", "male", "a sentence"],
        ["THV", "vietnamese", "female", "a sentence"],
        ["THV", "vietnamese", "female", ""],
    ]
    assert "cmu_us_bdl" in corpus.skipped[0]["path"]


def test_accent_looks_up_sex_for_each_file(write_files):
    names = ["sa'a1", "tetun-dili1", "english2", "synthesized1"]
    table = "birthplace,filename,sex,,\n" + "".join(
        f'"a, b",{name},{sex},,{stray}\n'
        for name, sex, stray in [
            ("haitian", "male", ""),
            ("haitian", "female", ""),
            ("sa'a1", "famale", "stray"),
            ("tetun-dili1", "male", ""),
        ]
    )
    root = write_files(
        *(f"accent/recordings/{name}.mp3" for name in names),
        "accent/z_flac/english2.flac",
        texts={"accent/speakers_all.csv": table},
    )
    corpus, rows = read_recipe("accent", root)
    assert rows[["language", "sex"]].fillna("").to_numpy().tolist() == [
        ["english", ""],
        ["sa'a", "female"],
        ["tetun-dili", "male"],
    ]
    assert rows.loc["english2", "path"].endswith(".flac")
    assert corpus.long


def test_accent_reads_workbook_and_tolerates_damaged_one(write_files):
    root = write_files("accent/mp3_files/dutch1.mp3", "accent/mp3_files/dutch2.mp3")
    workbook = root / "accent/speaker_information.xlsx"
    table = {"speech_sample": ["dutch2.mp3", "dutch1.mp3"], "gender": ["Female", "NULL"]}
    pd.DataFrame(table).to_excel(workbook, index=False)
    assert read_recipe("accent", root)[1]["sex"].fillna("").tolist() == ["", "female"]
    workbook.write_text("not a workbook")
    corpus, rows = read_recipe("accent", root)
    assert len(rows) == 2
    assert "speaker_information.xlsx" in join_skip_reasons(corpus)


def test_uaspeech_keeps_one_microphone_of_one_version(write_files):
    names = [f"{s}/{s}_B{b}_UW1_M{m}" for s in ("F02", "CF02") for b in (1, 2) for m in (2, 5, 6)]
    root = write_files(
        *(f"uaspeech/{v}_FM/audio/{v}/{n}.wav" for v in ("noisereduce", "original") for n in names),
        texts={
            "uaspeech/original_FM/audio/original/F02/F02_B2_UW1_M5.wav": "",
            "uaspeech/mlf/F02/F02_word.mlf": '#!MLF!#\n"*/F02_B1_UW1_M2.lab"\nFIRST\n.\n'
            '"*/F02_B2_UW1_M2.lab"\nSECOND\n.\n',
        },
    )
    rows = read_recipe("uaspeech", root)[1]
    assert rows["path"].str.contains("/original/").all()
    assert [Path(path).stem[-2:] for path in rows["path"]] == ["M5", "M5", "M5", "M6"]
    assert rows[["speaker", "diagnosis", "severity", "text"]].to_numpy().tolist()[1:3] == [
        ["CF02", "control", "none", "second"],
        ["F02", "dysarthria", "severe", "first"],
    ]


def test_uaspeech_uses_one_version_for_both_groups(write_files):
    root = write_files(
        "uaspeech/audio/original/M05/M05_B1_D1_M5.wav",
        "uaspeech/audio/normalized/M05/M05_B1_D1_M5.wav",
        "uaspeech/audio/normalized/CM05/CM05_B1_D1_M5.wav",
    )
    assert read_recipe("uaspeech", root)[1]["path"].str.contains("normalized").tolist() == [
        True,
        True,
    ]


def test_uaspeech_reads_older_release_and_notes_confound(write_files):
    root = write_files("uaspeech/audio/control/CM01/CM01_B3_LA_M7.wav")
    corpus, rows = read_recipe("uaspeech", root)
    assert rows["sex"].tolist() == ["male"]
    assert "silence predicts the diagnosis" in corpus.notes[0]


def test_mdvr_keys_on_task_and_skips_opening_of_complete_calls(tmp_path):
    seconds = {
        "ReadText/HC/ID31_hc_0_1_1": 80,
        "ReadText/HC/ID31_hc_0_1_1_02": 20,
        "ReadText/PD/ID02_pd_2_0_0_01": 20,
        "SpontaneousDialogue/HC/ID31_hc_0_1_1": 80,
        "SpontaneousDialogue/HC/ID22hc_0_0_0": 20,
    }
    for name, length in seconds.items():
        path = tmp_path / f"mdvr/26-29_09_2017_KCL/{name}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, np.zeros(length * 1000), 1000, "PCM_24")
    rows = read_recipe("mdvr", tmp_path)[1]
    assert rows[["start", "diagnosis", "severity"]].fillna(0).T.to_dict("list") == {
        "dialogue/ID22": [0, "control", "none"],
        "dialogue/ID31": [33, "control", "none"],
        "reading/ID02_01": [0, "parkinsons", "stage_2"],
        "reading/ID31": [44, "control", "none"],
    }


@pytest.mark.parametrize(
    ("name", "recording_count", "speaker_count"),
    [("ravdess", 721, 24), ("accent", 61, 61), ("mdvr", 4, 2)],
)
def test_real_files_are_all_read_and_labeled(shared, name, recording_count, speaker_count):
    corpus, rows = read_recipe(name, shared / "corpora")
    assert (len(rows), rows["speaker"].nunique()) == (recording_count, speaker_count)
    assert rows[corpus.labels].notna().all(axis=None)


def test_one_error_names_every_missing_corpus(write_files):
    root = write_files("ravdess/03-01-01-01-01-01-01.wav", "l2arctic/ABA.zip")
    with pytest.raises(InputError) as error:
        read_corpora(["ravdess", "l2arctic", "uaspeech"], root)
    message = str(error.value)
    for part in ("ABA.zip", "tamu.edu", "illinois.edu", str(root / "uaspeech"), "data demo"):
        assert part in message
    assert "ravdess" not in message


@pytest.mark.parametrize("name", ["ravdes", "sampling"])
def test_unknown_corpus_error_lists_choices(tmp_path, name):
    with pytest.raises(InputError, match="ravdess"):
        read_corpora([name], tmp_path)


def test_new_recipe_module_is_discovered(write_files, monkeypatch):
    module = "from mi_lightning.corpora.recipes.ravdess import LAYOUT"
    root = write_files("seventh/03-01-01-01-01-01-01.wav", texts={"code/seventh.py": module})
    monkeypatch.setattr(recipes, "__path__", [*recipes.__path__, str(root / "code")])
    assert "seventh" in load_layouts()
    assert len(read_recipe("seventh", root)[1]) == 1
    del sys.modules["mi_lightning.corpora.recipes.seventh"]
