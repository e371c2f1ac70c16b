import datetime
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mi_lightning.corpora.readers.times import find_time_columns, parse_time_spans
from mi_lightning.errors import InputError


@pytest.fixture
def read_manifest(write_files, write_audio, read_user_data):
    def read_text(text, **options):
        write_audio("mono.wav")
        write_audio("stereo.wav", channel_count=2)
        root = write_files("a.wav", "b.wav", "sub/Zoe\u0308 1.wav", texts={"clips.csv": text})
        return read_user_data("manifest", root / "clips.csv", **options)

    return read_text


def get_spans(corpus):
    return corpus.rows[["start", "end"]].fillna(-1).to_numpy().tolist()


def test_paths_are_relative_to_manifest(read_manifest, tmp_path):
    corpus = read_manifest("Path,Speaker,Age\na.wav,01,30\nsub\\Zoë 1.wav,1,NA\n./b.wav,NA,07\n")
    assert corpus.rows["id"].tolist() == ["a.wav", "sub\\Zoë 1.wav", "./b.wav"]
    names = ["a.wav", "sub/Zoe\u0308 1.wav", "b.wav"]
    assert corpus.rows["path"].tolist() == [str(tmp_path / name) for name in names]
    assert corpus.rows["speaker"].tolist() == ["01", "1", "NA"]
    assert corpus.get_label_values("age").fillna("").tolist() == ["30", "", "07"]
    assert corpus.rows[["start", "end"]].isna().all(axis=None)
    assert (corpus.root, corpus.input_files) == (tmp_path, [tmp_path / "clips.csv"])


def test_each_column_has_a_type(read_manifest):
    corpus = read_manifest(
        "path;speaker;age;score;dose;stage;sex\n"
        "a.wav;s;69.0;1,5;1;none;F\nb.wav;t;;2;2;1;f\nmono.wav;u;43.0;3;about 3;2;m\n"
    )
    assert corpus.rows[corpus.numeric_columns].dtypes.to_dict() == {"age": "Int64", "score": float}
    assert corpus.rows["score"].tolist() == [1.5, 2, 3]
    assert corpus.labels == ["dose", "stage", "sex"]
    assert corpus.column_notes["dose"] == "dose is a label, because row 3 is not a number."
    assert set(corpus.conditions) == {"age", "score", "dose", "stage", "sex"}


def test_segments_of_a_file_have_distinct_ids_and_one_speaker(read_manifest):
    corpus = read_manifest("path;start;end\na.wav;0;1,5\na.wav;2,25;\nb.wav;;\n", speaker="unique")
    assert corpus.rows["id"].tolist() == ["a.wav@0.0-1.5", "a.wav@2.25-end", "b.wav"]
    assert get_spans(corpus) == [[0, 1.5], [2.25, -1], [-1, -1]]
    assert corpus.rows["speaker"].tolist() == ["a.wav", "a.wav", "b.wav"]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("start,duration", "0,0.6", "0.6,0.6"),
        ("offset,dur", "0,0.6", "0.6,0.6"),
        ("start_time,length", "0,0.6", "0.6,0.6"),
        ("from,to", "0,0.6", "0.6,1.2"),
        ("onset,offset", "0,0.6", "0.6,1.2"),
        ("onset,duration", "0,0.6", "0.6,0.6"),
        ("Start Time,End Time", "0,0.6", "0.6,1.2"),
        ("tmin,tmax", "0,0.6", "0.6,1.2"),
        ("segment_start,segment_end", "0 s,0.6 s", "0.6 s,1.2 s"),
        ("start_ms,Duration (ms)", "0,600", "600,600"),
        ("start,end", "0 ms,600 ms", "600 ms,1200 ms"),
        ("start,end", "0:00,0:00.6", '"00:00:00,600",1.2'),
        ("Begin Time - msec,End Time - msec", "0,600", "600,1200"),
        ("Begin Time - PAL,Begin Time - ss.msec,End Time - ss.msec", "x,0,0.6", "y,0.6,1.2"),
        (
            "Begin Time - hh:mm:ss.ms,End Time - hh:mm:ss.ms",
            "00:00:00.000,00:00:00.600",
            "00:00:00.600,00:00:01.200",
        ),
    ],
)
def test_time_column_spellings_give_same_segments(read_manifest, header, first, second):
    corpus = read_manifest(f"path,speaker,{header}\nmono.wav,s,{first}\nmono.wav,t,{second}\n")
    assert get_spans(corpus) == [[0, 0.6], [0.6, 1.2]]


@pytest.mark.parametrize(
    "header", ["start,end,duration", "onset,offset,dur", "start,finish,length", "from,to,duration"]
)
def test_each_row_uses_its_end_or_duration(read_manifest, header):
    cells = ["0,0.2,", "0.2,,0.3", "0.5,NA,300 ms", "0.8,1,0.2", "0.9,1,#REF!", "1,,", ",,1.2"]
    corpus = read_manifest(f"path,speaker,{header}\n" + "".join(f"mono.wav,s,{c}\n" for c in cells))
    expected = [[0, 0.2], [0.2, 0.5], [0.5, 0.8], [0.8, 1], [0.9, 1], [1, -1], [-1, -1]]
    assert get_spans(corpus) == expected


def test_duration_that_no_row_needs_is_ordinary_column(read_manifest):
    corpus = read_manifest("path,speaker,start,end,duration\na.wav,s,0,1,long\nb.wav,s,1,,\n")
    assert (get_spans(corpus), corpus.labels) == ([[0, 1], [1, -1]], ["duration"])


@pytest.mark.parametrize("header", ["vowel_start,vowel_end", "word_onset,word_offset", "t0,t1"])
def test_ambiguous_columns_are_times_only_if_they_vary_within_a_file(read_manifest, header):
    corpus = read_manifest(f"path,speaker,{header}\nmono.wav,s,0,0.6\nmono.wav,s,0.6,1.2\n")
    assert get_spans(corpus) == [[0, 0.6], [0.6, 1.2]]
    corpus = read_manifest(f"path,speaker,{header}\n" + 2 * "mono.wav,s,2019,2021\n")
    assert get_spans(corpus) == [[-1, -1]]
    assert len(corpus.notes) == 1
    assert "not read as times" in corpus.notes[0]


def test_unit_in_a_time_cell_is_converted(read_manifest):
    corpus = read_manifest("path,speaker,beg,finish\nmono.wav,s,0s,600 ms\nmono.wav,s,0.01 min,1.2")
    assert get_spans(corpus) == [[0, 0.6], [0.6, 1.2]]


def test_repeated_audio_with_other_values_has_note(read_manifest):
    corpus = read_manifest("path,speaker,von,bis\nmono.wav,s,0,0.6\nmono.wav,s,0.6,1.2\n")
    assert len(corpus.rows) == 1
    assert "differ in von, bis" in corpus.notes[0]


def test_excel_time_cells_are_seconds(write_files, read_user_data):
    root = write_files("a.wav")
    times = {"start": [datetime.time(0, 1, 2)], "end": [datetime.time(1, 0, 3, 500_000)]}
    pd.DataFrame({"path": "a.wav", "speaker": "s", **times}).to_excel(root / "m.xlsx", index=False)
    assert get_spans(read_user_data("manifest", root / "m.xlsx")) == [[62, 3603.5]]


def test_columns_that_only_resemble_times_stay_columns(read_manifest):
    corpus = read_manifest("path,speaker,onset,duration,start_date\nmono.wav,s,55,7,2020-01-01\n")
    assert get_spans(corpus) == [[-1, -1]]
    assert (corpus.numeric_columns, corpus.labels) == (["onset", "duration"], ["start_date"])
    assert "not read as times" in corpus.notes[0]


@pytest.mark.parametrize("channels", [("0", "1"), ("L", "R"), ("left", "Right"), ("0.0", "1.0")])
def test_channel_column_selects_channel(read_manifest, channels):
    rows = read_manifest(
        "path,channel\nstereo.wav,{}\nstereo.wav,{}\n".format(*channels), speaker="unique"
    ).rows
    assert rows["audio_channel"].tolist() == [0, 1]
    assert rows["id"].is_unique
    assert rows["speaker"].is_unique


@pytest.mark.parametrize("line", ["stereo.wav,s,telephone", "mono.wav,s,3", "mono.wav,s,mono"])
def test_channel_column_that_selects_nothing_is_a_label(read_manifest, line):
    corpus = read_manifest(f"path,speaker,channel\n{line}\n")
    assert corpus.rows["audio_channel"].isna().all()
    assert corpus.get_label_values("channel").tolist() == [line.rpartition(",")[2]]


def test_unusable_rows_are_skipped_without_their_cells(read_manifest, get_skip_reasons):
    corpus = read_manifest(
        "id,path,speaker,start,end,group\n"
        "u1,a.wav,s,,,PD\nu2,./a.wav,s,0,,PD\nu3,gone.wav,s,,,pd\nu4,b.wav,,,,HC\nu5,,s,,,HC\n"
        "u6,b.wav,s,2,1,HC\nu7,b.wav,s,,1,HC\nu8,b.wav,s,1,#REF!,HC\nu9,/home/jo/x.wav,s,,,HC\n"
    )
    assert corpus.rows["id"].tolist() == ["u1"]
    assert get_skip_reasons(corpus) == {
        "clips.csv, row 2": "the same audio as an earlier row",
        "gone.wav": "no such file",
        "x.wav": "no such file",
        "clips.csv, row 4": "no speaker",
        "clips.csv, row 5": "no path",
        **{f"clips.csv, row {n}": "start and end give no time span" for n in (6, 7, 8)},
    }
    assert corpus.skipped_rows["group"].value_counts().to_dict() == {"HC": 6, "PD": 1}


def test_root_is_the_audio_directory_when_audio_lies_elsewhere(write_files, read_user_data):
    text = "path,speaker\n../audio/hc/a.wav,s\n../audio/pd/b.wav,t\n"
    root = write_files("audio/hc/a.wav", "audio/pd/b.wav", texts={"lists/m.csv": text})
    corpus = read_user_data("manifest", root / "lists/m.csv")
    assert corpus.rows["path"].map(corpus.get_relative_path).tolist() == ["hc/a.wav", "pd/b.wav"]


def test_absolute_paths_stay_out_of_ids_and_speaker_codes(read_manifest, tmp_path):
    rows = read_manifest(f"path\n{tmp_path}/a.wav\nb.wav\n", speaker="unique").rows
    assert rows["id"].tolist() == rows["speaker"].tolist() == ["a.wav", "b.wav"]


def test_symlinked_manifest_is_read_at_the_link(write_files, read_user_data):
    root = write_files("a.wav", texts={"store/0f3a": "path,speaker\na.wav,s\n"})
    (root / "clips.csv").symlink_to("store/0f3a")
    corpus = read_user_data("manifest", root / "clips.csv")
    assert corpus.rows["path"].tolist() == [str(root / "a.wav")]


def test_repeated_id_may_identify_speakers(read_manifest):
    text = "id,path\n7,a.wav\n7,b.wav\n"
    assert read_manifest(text, speaker="ID").rows["speaker"].tolist() == ["7", "7"]
    with pytest.raises(InputError, match="'7' again in row 2"):
        read_manifest(text, speaker="unique")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("paht,speaker\na.wav,s\n", "Did you mean paht"),
        ("path,speeker\na.wav,s\n", "(?s)Did you mean speeker.*speaker=unique"),
        ("path,speaker\ngone.wav,s\n", r"gone\.wav \(no such file"),
        ("path,speaker,start,end\na.wav,s,2,1\n", "no time span"),
        ("path,speaker\n,s\n", "no path"),
        ("path,speaker,start,end,dur\na.wav,s,0,1,7\nb.wav,s,0,,9\n", "'dur' differs.*row 1"),
        ("path,speaker,start\na.wav,s,0:00:01:12\n", "'0:00:01:12' in row 1"),
        ("path,speaker,start_sample,end_sample\na.wav,s,0,1\n", "start and end, in seconds"),
        ("path,speaker,start,t2\na.wav,s,0,1\na.wav,s,1,2\n", "no column for their end"),
        ("path,speaker,t,end\na.wav,s,0,1\na.wav,s,1,2\n", "no column for their start"),
        ("path,speaker,start,end\na.wav,s,0.5 frames,1.5 frames\n", "row 1.*not a time"),
        (
            "path,speaker,a_start,a_end,b_start,b_end\na.wav,s,0,1,0,1\na.wav,s,1,2,1,2\n",
            "'a_start'.*start and end, in seconds",
        ),
        ("path,speaker,offset\na.wav,s,1\n", "start and end, in seconds"),
        ("path,speaker,start,end\nmono.wav,s,0,4800\n", "row 1: end is 4800 s, far past.*1.20 s"),
        ("path,speaker,start,duration\nmono.wav,s,0,600\n", "far past"),
        ("path,speaker,channel\nstereo.wav,s,1\nstereo.wav,t,2\n", "Channels count from 0"),
        ('path,speaker,text\na.wav,s,"hi\nb.wav,t,there\n', "line 2.*never closed"),
        ("path,speaker,text\na.wav,s,hi, there\n", "line 2.*more cells than the header"),
    ],
)
def test_invalid_manifest_error_names_cause(read_manifest, text, message):
    with pytest.raises(InputError, match=message):
        read_manifest(text)


@pytest.mark.parametrize("name", ["start_duration", "elan_times"])
def test_shared_time_cases_give_two_segments(read_user_data, shared, name):
    corpus = read_user_data("manifest", shared / f"cases/inputs/tables/{name}.csv")
    assert get_spans(corpus) == [[0, 0.6], [0.6, 1.2]]


def parse_spans(header, cells):
    rows = pd.DataFrame([cells], [1], header, dtype="str").assign(path="a.wav")
    columns, _ = find_time_columns(rows, Path("m.csv"))
    return parse_time_spans(rows, columns, Path("m.csv"))


TIME_TOKENS = [*"0159:.,- e#٣", "59", "1e999", "9" * 400, "ms", " s", "NA", "%"]
TIME_CELLS = st.none() | st.lists(st.sampled_from(TIME_TOKENS), min_size=1, max_size=6).map("".join)
TIME_NAMES = st.sampled_from(["start", "end", "duration", "onset", "offset", "end_ms", "stop(x)"])


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(TIME_NAMES, TIME_CELLS, max_size=3))
def test_fuzzed_times_give_valid_span_or_input_error(cells):
    with suppress(InputError):
        spans, is_unusable = parse_spans(list(cells), list(cells.values()))
        start, end = spans.loc[1].fillna({"start": 0, "end": np.inf})
        assert is_unusable[1] or 0 <= start < end


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**8))
def test_clock_time_equals_its_seconds(milliseconds):
    minutes, remainder = divmod(milliseconds, 60_000)
    text = f"{minutes // 60:02}:{minutes % 60:02}:{remainder / 1000:06.3f}"
    assert parse_spans(["start"], [text])[0]["start"][1] == pytest.approx(milliseconds / 1000)
