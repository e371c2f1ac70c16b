import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mi_lightning.corpora.corpus import CorpusReader, build_corpus
from mi_lightning.corpora.disk import recordings
from mi_lightning.corpora.layout import Layout, LayoutReader
from mi_lightning.corpora.settings import ReaderSettings
from mi_lightning.errors import InputError

FRAME = pd.DataFrame(
    {
        "path": [Path("a.wav"), "sub/b.wav", "sub/b.wav"],
        "start": [None, 0, 2],
        "Speaker": [1, 2, 2],
        "age": [30.0, np.nan, 41.0],
        "score": [0.5, np.inf, 2],
        "site": pd.Categorical([10, 10, 20]),
        "smoker": [True, False, False],
    },
    index=[9, 4, 6],
)


def test_build_corpus_types_columns_by_dtype(tmp_path):
    corpus = build_corpus(FRAME, root=tmp_path)
    assert corpus.rows["id"].tolist() == ["a.wav", "sub/b.wav@0.0-end", "sub/b.wav@2.0-end"]
    assert corpus.rows["path"][1] == str(tmp_path / "sub/b.wav")
    assert corpus.rows["speaker"].tolist() == ["1", "2", "2"]
    assert corpus.labels == ["site", "smoker"]
    assert corpus.rows[corpus.numeric_columns].dtypes.to_dict() == {"age": "Int64", "score": float}
    assert corpus.rows["score"].isna().tolist() == [False, True, False]


def test_label_values_follow_filtering_and_renaming(write_files, read_user_data):
    root = write_files(texts={"t.csv": "speaker,stage,x\na,01,0.1\nb,1,0.2\nc,NA,0.3\n"})
    corpus = read_user_data("table", root / "t.csv", ["stage"]).rename_columns({"stage": "grade"})
    corpus = replace(corpus, rows=corpus.rows.iloc[[2, 0]].reset_index(drop=True))
    assert corpus.get_label_values("grade").fillna("").tolist() == ["", "01"]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME[:0], {}, "no rows"),
        (FRAME.drop(columns="Speaker"), {}, "no 'speaker' column"),
        (FRAME.assign(Speaker=[1, None, 2]), {}, "1 rows .* have no speaker"),
        (FRAME.assign(id=["a", "b", "a"]), {}, "Row 3 .* repeats an id"),
        (FRAME.assign(start="soon"), {}, "'start' .* must be float64"),
        (FRAME, {"conditions": ["smokr"]}, "Did you mean smoker"),
    ],
)
def test_invalid_frame_error_names_cause(frame, options, message):
    with pytest.raises(InputError, match=message):
        build_corpus(frame, **options)


def test_layout_reader_is_a_corpus_reader(write_files):
    def parse_files(files):
        for file in recordings(files):
            if match := re.fullmatch(r"(s\d+)_(happy|sad)_(\d+)", file.stem):
                labels = {"emotion": match[2], "take": int(match[3])}
                yield file, {"id": file.stem, "speaker": match[1], **labels}

    layout = Layout(credit="Us", source="Here", conditions=("emotion",), read=parse_files)
    reader = LayoutReader("mine", layout, write_files("s1_sad_2.wav", "x/s2_happy_1.wav", "z.wav"))
    assert isinstance(reader, CorpusReader)
    corpus = reader.read_corpus()
    assert corpus.rows[["emotion", "take"]].to_numpy().tolist() == [["sad", 2], ["happy", 1]]
    assert corpus.skipped == [{"path": "z.wav", "reason": "not named like a file of mine"}]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (None, {"sheet": "a"}, "sheet describes your own data"),
        ("table", {}, "path="),
        ("table", {"path": "t.csv", "pattern": "*"}, "speaker_pattern"),
        ("kaldi", {"path": "train", "sheet": "a"}, "datasets=manifest"),
    ],
)
def test_inapplicable_setting_is_rejected(kind, options, message):
    with pytest.raises(InputError, match=message):
        ReaderSettings(**options).validate_for(kind)
