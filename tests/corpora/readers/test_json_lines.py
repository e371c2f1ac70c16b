import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mi_lightning.errors import InputError

SOURCE = {"type": "file", "channels": [0, 1], "source": "audio/a.wav"}
RECORDING = {"id": "r", "sources": [SOURCE], "sampling_rate": 8000, "duration": 20.0}
SUPERVISION = {
    "id": "u",
    "recording_id": "r",
    "start": 1.0,
    "duration": 2.0,
    "channel": 1,
    "speaker": "s",
    "custom": {"age": 31},
}
CUT = {
    "id": "c",
    "type": "MonoCut",
    "start": 10.0,
    "duration": 5.0,
    "channel": 1,
    "supervisions": [SUPERVISION],
    "recording": RECORDING,
}


def write_entries(path, entries):
    content = "".join(json.dumps(entry) + "\n" for entry in entries).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.fixture
def read_entries(write_files, read_user_data):
    def read_manifest(entries, name="cuts.jsonl.gz", **options):
        path = write_entries(write_files("audio/a.wav", "audio/b.wav") / "lists" / name, entries)
        return read_user_data("manifest", path, **options)

    return read_manifest


def get_segments(corpus):
    return corpus.rows[["start", "end", "audio_channel"]].fillna(-1).to_numpy().tolist()


def test_nemo_duration_alone_means_whole_file(read_entries):
    entries = [
        {"audio_filepath": "audio/a.wav", "duration": 1.5, "speaker": 7, "tokens": [1, 2]},
        {"audio_filepath": "audio/b.wav", "duration": 2, "speaker": 8, "text": "é"},
    ]
    corpus = read_entries(entries, "train.json")
    assert get_segments(corpus) == [[-1, -1, -1]] * 2
    assert corpus.rows["speaker"].tolist() == ["7", "8"]
    assert (corpus.labels, corpus.numeric_columns) == (["text"], ["duration"])


def test_nemo_offset_defines_segments(read_entries):
    entries = [
        {"audio_filepath": "audio/a.wav", "duration": 1.5, "label": "s"},
        {"audio_filepath": "audio/a.wav", "offset": 2, "duration": None, "label": "s"},
    ]
    assert get_segments(read_entries(entries, speaker="label")) == [[0, 1.5, -1], [2, -1, -1]]


def test_lhotse_supervision_times_are_relative_to_cut(read_entries):
    overhanging = SUPERVISION | {"start": 4.0, "channel": 0, "speaker": "t"}
    corpus = read_entries([CUT | {"supervisions": [SUPERVISION, overhanging]}])
    assert get_segments(corpus) == [[11, 13, 1], [14, 15, 0]]
    assert corpus.rows[["speaker", "age"]].to_numpy().tolist() == [["s", 31], ["t", 31]]


def test_lhotse_channel_selects_its_source_file(read_entries):
    sources = [SOURCE | {"channels": [0]}, SOURCE | {"channels": [1], "source": "audio/b.wav"}]
    corpus = read_entries([CUT | {"recording": RECORDING | {"sources": sources}}])
    assert corpus.rows["path"][0].endswith("b.wav")
    assert get_segments(corpus) == [[11, 13, -1]]


def test_lhotse_supervisions_find_their_recordings(read_entries, tmp_path):
    with pytest.raises(InputError, match="Put the recordings beside it"):
        read_entries([SUPERVISION], "x_supervisions_dev.jsonl")
    recordings_path = write_entries(tmp_path / "lists/x_recordings_dev.jsonl", [RECORDING])
    corpus = read_entries([SUPERVISION], "x_supervisions_dev.jsonl")
    assert get_segments(corpus) == [[1, 3, 1]]
    assert recordings_path in corpus.input_files


def test_lhotse_entries_without_local_audio_are_skipped(read_entries):
    corpus = read_entries(
        [
            CUT,
            {"id": "mixed", "type": "MixedCut", "tracks": []},
            CUT | {"recording": RECORDING | {"sources": [SOURCE | {"type": "command"}]}},
            CUT | {"recording": RECORDING | {"transforms": [{"name": "Speed"}]}},
        ]
    )
    assert len(corpus.rows) == 1
    for entry, word in zip(corpus.skipped, ["mixed", "commands", "augmented"], strict=True):
        assert word in entry["reason"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [([1], "line 2, is not a JSON object"), (CUT | {"start": "x"}, "line 2, is not a valid")],
)
def test_invalid_line_error_names_line(read_entries, entry, message):
    with pytest.raises(InputError, match=message):
        read_entries([CUT, entry])


KEYS = st.sampled_from([*CUT, *SUPERVISION, "sources", "audio_filepath", "offset", "path", ""])
SCALARS = st.sampled_from([None, True, -1, 0, 2.5, 10**400, float("nan"), "", "a.wav", "\ud800"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=4
)
BASES = st.sampled_from([CUT, RECORDING, {"audio_filepath": "audio/a.wav", "speaker": "s"}])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(BASES, st.dictionaries(KEYS, VALUES, max_size=2))
def test_fuzzed_entry_gives_corpus_or_input_error(tmp_path_factory, read_user_data, base, changes):
    directory = tmp_path_factory.mktemp("jsonl")
    (directory / "audio").mkdir()
    (directory / "audio/a.wav").write_text("x" * 100)
    with suppress(InputError):
        corpus = read_user_data("manifest", write_entries(directory / "m.jsonl", [base | changes]))
        assert corpus.rows[["id", "path", "speaker"]].notna().all(axis=None)
