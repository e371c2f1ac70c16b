from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mi_lightning.errors import InputError


@pytest.fixture
def read_kaldi(write_files, read_user_data):
    def read_files(scp, utt2spk="u1 s1\nu2 s2\n", **files):
        texts = {"wav.scp": scp, "utt2spk": utt2spk, **files}
        texts = {f"data/train/{name}": text for name, text in texts.items() if text is not None}
        root = write_files("audio/a.wav", "audio/b c.wav", texts=texts)
        return read_user_data("kaldi", root / "data/train")

    return read_files


def test_attribute_files_become_typed_columns(read_kaldi, tmp_path):
    corpus = read_kaldi(
        "u1\taudio/a.wav\r\n\r\nu2 audio/b c.wav \r\n",
        text="u1 TWO  WORDS\nu2\n",
        spk2age="s2 7\ns1 30\n",
        spk2gender="s1 f\ns2 m\n",
        spk2utt="s1 u1\ns2 u2\n",
        utt2emotion="u2 sad\n",
    )
    rows = corpus.rows.set_index("id")
    assert rows["path"].map(corpus.get_relative_path).tolist() == ["audio/a.wav", "audio/b c.wav"]
    assert rows[corpus.labels].fillna("").T.to_dict("list") == {
        "u1": ["TWO  WORDS", "", "f"],
        "u2": ["", "sad", "m"],
    }
    assert rows[corpus.numeric_columns].to_dict("list") == {"age": [30, 7]}
    assert tmp_path / "data/train/spk2age" in corpus.input_files


def test_segments_define_rows(read_kaldi, get_skip_reasons):
    corpus = read_kaldi(
        "r1 audio/a.wav\nr2 audio/a.wav\n",
        "u1 s1\nu2 s2\nu3 s2\nu4 s2\n",
        segments="u1 r1 0.00 1.50\nu2 r1 2 -1 1\nu3 r9 0 1\n",
    )
    spans = corpus.rows[["start", "end", "audio_channel"]].fillna(-1)
    assert spans.to_numpy().tolist() == [[0, 1.5, -1], [2, -1, 1]]
    assert get_skip_reasons(corpus) == {
        "wav.scp, row 2": "has no segment",
        "segments, row 3": "its recording is not in wav.scp",
        "utt2spk, row 4": "is not in segments",
    }


@pytest.mark.parametrize(
    "command",
    ["touch {} |", "cat audio/a.wav | touch {} |", "flac -cds $(touch {}) |", "sox a.wav {} |"],
)
def test_command_is_skipped_and_never_run(read_kaldi, tmp_path, command):
    marker_path = tmp_path / "marker"
    corpus = read_kaldi(f"u1 audio/a.wav\nu2 {command.format(marker_path)}\n")
    assert corpus.rows["id"].tolist() == ["u1"]
    assert "never run" in corpus.skipped[0]["reason"]
    assert not marker_path.exists()


def test_decoder_pipe_is_read_as_its_file(read_kaldi, tmp_path):
    rows = read_kaldi(
        "u1 flac -c -d -s audio/a.wav |\nu2 /opt/sph2pipe -f wav -p -c 2 audio/a.wav |\n"
    ).rows
    assert set(rows["path"]) == {str(tmp_path / "audio/a.wav")}
    assert rows["audio_channel"].fillna(-1).tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"scp": None}, "no file.*wav.scp"),
        ({"scp": ""}, "is empty"),
        ({"scp": "u1 a.wav\nu1 b.wav\n"}, "line 2, repeats the key"),
        ({"scp": "u1 sox a.wav -t wav - |\n"}, "never run"),
        ({"scp": "u1 audio/a.wav\n", "utt2spk": None}, "speaker=unique"),
        ({"scp": "r1 audio/a.wav\n", "segments": "u1 r1 0\n"}, "row 1, is not a segment"),
        ({"scp": "r1 audio/a.wav\n", "segments": "u1 r1 0 x\n"}, "'x' in row 1"),
    ],
)
def test_invalid_directory_error_names_cause(read_kaldi, files, message):
    with pytest.raises(InputError, match=message):
        read_kaldi(**files)


def test_real_directory_has_all_speakers(read_user_data, shared):
    corpus = read_user_data("kaldi", shared / "corpora/speechocean762/train")
    assert corpus.rows["speaker"].value_counts().tolist() == [3] * 60
    assert corpus.rows[["age", "gender", "text"]].notna().all(axis=None)
    assert not corpus.skipped


FIELDS = st.sampled_from(["u1", "u2", "a.wav", "0", "1.5", "-1", "1e999", "|", "é", "\0", "~x"])
LINES = st.lists(FIELDS, max_size=5).map(" ".join)
VALID_FILES = {"wav.scp": "u1 a.wav", "utt2spk": "u1 u2", "segments": "u1 u1 0 1", "spk2age": ""}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(st.sampled_from(list(VALID_FILES)), st.lists(LINES, max_size=2)))
def test_fuzzed_files_give_corpus_or_input_error(tmp_path_factory, read_user_data, extra_lines):
    directory = tmp_path_factory.mktemp("kaldi")
    (directory / "a.wav").write_text("x" * 100)
    for name, line in VALID_FILES.items():
        (directory / name).write_text("\n".join([line, *extra_lines.get(name, [])]))
    with suppress(InputError):
        rows = read_user_data("kaldi", directory).rows
        assert rows[["id", "path", "speaker"]].notna().all(axis=None)
