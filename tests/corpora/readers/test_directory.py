import os
import re
from contextlib import suppress

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mi_lightning.corpora.readers.patterns import compile_pattern
from mi_lightning.errors import InputError


@pytest.fixture
def read_directory(read_user_data):
    return lambda root, pattern, **options: read_user_data(
        "folder", root, pattern=pattern, **options
    )


def write_mp4(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac", rate=16_000, layout="mono")
        samples = np.sin(np.arange(16_000, dtype="float32") * 0.05)[None]
        frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout="mono")
        frame.sample_rate = 16_000
        container.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.mark.parametrize(
    ("pattern", "name", "speaker"),
    [
        ("@group@/@speaker@_*", "pd/01_take_2.wav", "01"),
        ("@group@/@speaker@_*", "pd/day 1/NA_x.FLAC", "NA"),
        ("@speaker@/*", "Zoe\u0308 B/session/take.sph", "Zoë B"),
        ("**/@Speaker@/*", "wrapper/more/anna/take.ogg", "anna"),
        ("*-@speaker@", "deep/down/03-12.mp3", "12"),
        ("*-@speaker@.mp3", "03-12.mp3", "12"),
        ("(a+b) ?@speaker@[_-]*", "(a+b) s7-x_y.wav", "7"),
        ("@speaker@[!0-9]*", "123x45.wav", "123"),
        ("@speaker@[^0-9]*", "123x45.wav", "123"),
        ("[!_]+/@speaker@/*", "day/anna/session/take.wav", "anna"),
        ("@speaker@/@speaker@_*", "a_b/a_b_c.wav", "a_b"),
        ("@speaker@_[0-9]+", "site_2_p_10.wav", "site_2_p"),
        ("v1.0/@speaker@", "v1.0/anna", "anna"),
    ],
)
def test_pattern_captures_speaker(read_directory, write_audio, tmp_path, pattern, name, speaker):
    write_audio(name, container="NIST" if name.endswith("sph") else "WAV")
    assert read_directory(tmp_path, pattern).rows["speaker"].tolist() == [speaker]


def test_every_omitted_file_has_a_reason(read_directory, write_files, get_skip_reasons):
    root = write_files(
        *("a_1.wav", "a_1.mp3", "a_2.dss", "stray.wav", "b_1.ogg", "more.zip", ".a_3.wav"),
        *("notes.txt", "._a_1.wav", ".DS_Store", "a_1.TextGrid", os.fsdecode(b"b_\xe9.wav")),
        texts={"b_2.wav": ""},
    )
    (root / "b_3.wav").symlink_to("gone.wav")
    (root / "loop").symlink_to(root)
    corpus = read_directory(root, "@speaker@_*")
    assert corpus.rows["id"].tolist() == ["a_1.wav", "b_1.ogg"]
    assert get_skip_reasons(corpus) == {
        "a_1.mp3": "another format of a_1.wav",
        "a_2.dss": "not audio that can be decoded",
        "more.zip": "not audio that can be decoded",
        ".a_3.wav": "hidden file",
        "stray.wav": "does not match the pattern",
        "b_2.wav": "empty file",
        "b_3.wav": "no such file",
        r"b_\udce9.wav": "the name is not valid text: rename the file",
    }


def test_any_decodable_container_is_listed(read_directory, write_audio, write_files, tmp_path):
    write_mp4(tmp_path / "pd/p1.mp4")
    write_audio("pd/p2.dat")
    write_audio("hc/c1.wav")
    write_files("hc/c2.dat")
    corpus = read_directory(tmp_path, "@group@/@speaker@")
    assert corpus.rows["id"].tolist() == ["hc/c1.wav", "pd/p1.mp4", "pd/p2.dat"]
    assert [entry["path"] for entry in corpus.skipped] == ["hc/c2.dat"]


def test_directory_names_merge_by_case_but_speakers_do_not(read_directory, write_files):
    root = write_files("PD/s1/a.wav", "pd/S1/a.wav", "PD/s2/a.wav", "H C/s3/a.wav", "hc/s4/a.wav")
    corpus = read_directory(root, "@group@/@speaker@/*")
    assert corpus.rows.groupby("group")["speaker"].nunique().to_dict() == {"PD": 3, "hc": 2}
    assert "4 spellings became 2 classes" in corpus.column_notes["group"]
    assert "2 speaker codes" in corpus.column_notes["speaker"]


def test_numeric_capture_has_both_readings(read_directory, write_files):
    corpus = read_directory(write_files("NA/a_07.wav", "NA/b_31.wav"), "@site@/@speaker@_@age@")
    assert corpus.rows["age"].tolist() == [7, 31]
    assert corpus.get_label_values("age").tolist() == ["07", "31"]
    assert corpus.rows["site"].tolist() == ["NA", "NA"]


def test_speakers_must_be_captured_or_declared_unique(read_directory, write_files):
    root = write_files("pd/a.wav", "hc/a.wav")
    with pytest.raises(InputError, match="speaker=unique"):
        read_directory(root, "@group@/*")
    assert read_directory(root, None, speaker="unique").rows["speaker"].nunique() == 2
    corpus = read_directory(root, "@group@/@person@", speaker="Person")
    assert corpus.rows["speaker"].tolist() == ["a", "a"]
    assert corpus.labels == corpus.conditions == ["group"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("x/@speaker@", "No file matches.*a/b.wav"),
        ("{speaker}/*", "@name@"),
        ("@speaker/*", "stray @"),
        ("@id@/*", "is taken"),
        ("[z-a]@speaker@/*", "cannot be used"),
    ],
)
def test_invalid_pattern_error_names_cause(read_directory, write_files, pattern, message):
    with pytest.raises(InputError, match=message):
        read_directory(write_files("a/b.wav"), pattern)


def test_directory_of_archives_error_names_them(read_directory, write_files):
    with pytest.raises(InputError, match=r"unpack: clips\.zip"):
        read_directory(write_files("clips.zip"), None, speaker="unique")


def test_pattern_that_misses_a_class_is_rejected(read_directory, write_files):
    root = write_files("hc/a_1.wav", "hc/b_1.wav", "pd/c-1.wav", "PD/d-1.wav")
    with pytest.raises(InputError, match="none of the 2 files whose group is 'PD'"):
        read_directory(root, "@group@/@speaker@_*")


def test_real_vowels_match_both_name_styles(read_directory, shared):
    root = shared / "corpora/pd_vowels"
    rows = read_directory(root, "@diagnosis@_AH/AH_@speaker@[_-]*").rows
    assert rows.groupby("diagnosis")["speaker"].nunique().to_dict() == {"HC": 41, "PD": 40}
    with pytest.raises(InputError, match="none of the 40 files whose diagnosis is 'PD'"):
        read_directory(root, "@diagnosis@_AH/AH_@speaker@_*")


PATTERN_TOKENS = ["@speaker@", "@é@", "@²@", "@ª@", "**/", *"@*?[]!^-+/\\.(){}|&~a0_ \n\0"]


@pytest.mark.filterwarnings("error")
@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(PATTERN_TOKENS), max_size=10).map("".join))
def test_fuzzed_pattern_compiles_or_raises_input_error(pattern):
    with suppress(InputError):
        compiled = compile_pattern(pattern)
        match = compiled.match_path("a0/a_0-a.wav")
        assert match is None or all(re.fullmatch("[^/]+", value) for value in match.groups())


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.text("ab1 -+.()é", min_size=1), st.text("ab1 -_+.()", min_size=1))
def test_pattern_recovers_the_parts_of_a_path(speaker, take):
    match = compile_pattern("audio/@speaker@_@take@").match_path(f"audio/x/{speaker}_{take}.wav")
    assert match.groupdict() == {"speaker": speaker, "take": take}
