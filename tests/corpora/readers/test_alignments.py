from itertools import pairwise

import numpy as np
import pandas as pd
import parselmouth
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parselmouth.praat import call

from mi_lightning.corpora.readers.alignments import read_alignments
from mi_lightning.corpora.readers.ctm import read_ctm
from mi_lightning.corpora.tiers import AlignmentError, build_tier
from mi_lightning.errors import InputError

# Praat writes the first boundary with an exponent.
PHONES = [(0.0000625, 0.25, "e"), (0.25, 0.5, "E"), (0.75, 1.0, 'ʃ "x"')]
property_test = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def save_textgrid(path, command="Save as text file", tiers=(("phones", PHONES),)):
    """Have Praat itself write the file, in the long form with a point tier too."""
    textgrid = parselmouth.TextGrid(0, 1, ["tones"], ["tones"])
    for number, (name, intervals) in enumerate(tiers, 1):
        call(textgrid, "Insert interval tier", number, name)
        for time in sorted({time for each in intervals for time in each[:2]} - {0, 1}):
            call(textgrid, "Insert boundary", number, time)
        for start, end, label in intervals:
            index = call(textgrid, "Get interval at time", number, (start + end) / 2)
            call(textgrid, "Set interval text", number, index, label)
    if "short" in command:
        call(textgrid, "Remove tier", len(tiers) + 1)
    path.parent.mkdir(exist_ok=True, parents=True)
    call(textgrid, command, str(path))
    return path


def build_rows(directory, *names, **columns):
    paths = [str(directory / name) for name in names]
    defaults = {"speaker": "s", "start": np.nan, "audio_channel": pd.NA}
    return pd.DataFrame({"id": names, "path": paths} | defaults | columns)


def list_intervals(alignments, row_id, label="phone"):
    tier = alignments.tiers[row_id][label]
    return list(zip(tier.starts.round(9), tier.ends.round(9), tier.labels, strict=True))


@pytest.mark.parametrize("command", ["Save as text file", "Save as short text file"])
@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig", "utf-16"])
def test_every_textgrid_form_gives_the_same_intervals(tmp_path, command, encoding):
    path = save_textgrid(tmp_path / "a.TextGrid", command)
    if encoding:
        text = path.read_text("utf-16").rstrip().replace("\n", "\r\n\r\n")
        path.write_bytes(text.encode(encoding))
    assert (
        list_intervals(read_alignments(build_rows(tmp_path, "a.wav"), "phones"), "a.wav") == PHONES
    )


@pytest.mark.parametrize("command", ["Save as text file", "Save as short text file"])
def test_truncated_textgrid_is_never_read_as_a_shorter_one(tmp_path, command):
    path = save_textgrid(tmp_path / "a.TextGrid", command)
    text, rows = path.read_text("utf-16"), build_rows(tmp_path, "a.wav")
    for length in range(0, text.index("ʃ"), 7):
        path.write_text(text[:length], "utf-8")
        assert list(read_alignments(rows, "phones").problems) == ["a.wav"]


def test_each_problem_names_its_cause(tmp_path):
    save_textgrid(tmp_path / "binary.TextGrid", "Save as binary file")
    save_textgrid(tmp_path / "other.textgrid", tiers=[("MAU", PHONES)])
    save_textgrid(tmp_path / "twice.TextGrid", tiers=[("phones", PHONES), ("Phone", PHONES)])
    rows = build_rows(tmp_path, "binary.wav", "other.wav", "twice.wav", "absent.wav")
    problems = read_alignments(rows, "phones").problems
    for name, cause in zip(rows["id"], ["binary", "MAU", "two tiers", "no alignment"], strict=True):
        assert cause in problems[name]


def test_directory_of_textgrids_is_joined_by_path_and_tiers_by_speaker(tmp_path):
    tiers = [("A - words", [(0, 0.5, "yes")]), ("B - words", [(0.5, 1, "no")])]
    save_textgrid(tmp_path / "aligned/p/x.TextGrid", tiers=tiers)
    save_textgrid(tmp_path / "aligned/q/x.TextGrid", tiers=[("Word", [(0, 1, "so")])])
    rows = build_rows(tmp_path, "q/x.wav", "p/x.wav", "p/x.wav", speaker=["C", "A", "B"])
    alignments = read_alignments(rows.assign(id=[*"cab"]), "words", paths=[tmp_path / "aligned"])
    assert [list_intervals(alignments, key, "word")[0][2] for key in "abc"] == ["yes", "no", "so"]


def test_ctm_files_are_found_and_named_by_their_tier(tmp_path):
    (tmp_path / "phones.ctm").write_text(";; note\na 1 0.25 0.25 E 0.9\na 1 0 0.26 e 1.00\n")
    (tmp_path / "words.ctm").write_text("a A 0 0.1 <eps>\na\tA\t0,1\t0,4\tNA\n")
    alignments = read_alignments(build_rows(tmp_path, "a.wav"), "phones", ["word"])
    assert list_intervals(alignments, "a.wav") == [(0, 0.25, "e"), (0.25, 0.5, "E")]
    assert list_intervals(alignments, "a.wav", "word") == [(0.1, 0.5, "NA")]


@pytest.mark.parametrize(("key", "start"), [("utterance", 1), ("call", 11), ("tape", 11)])
def test_ctm_times_count_from_the_utterance_or_from_the_file(tmp_path, key, start):
    (tmp_path / "ctm").write_text(f"{key} A {start} 1 wrong\n{key} B {start} 1 aa\n")
    rows = build_rows(tmp_path, "call.wav", start=10.0, audio_channel=1, recording_id="tape")
    alignments = read_alignments(rows.assign(id="utterance"), "phones")
    assert list_intervals(alignments, "utterance") == [(11, 12, "aa")]


def test_ambiguous_ctm_id_or_channel_is_refused(tmp_path):
    (tmp_path / "x.ctm").write_text("a 1 0 1 aa\na 2 0 1 iy\n")
    assert "channels" in read_alignments(build_rows(tmp_path, "a.wav"), "phones").problems["a.wav"]
    with pytest.raises(InputError, match="matches several rows"):
        read_alignments(build_rows(tmp_path, "p/a.wav", "q/a.wav"), "phones", (), (), tmp_path)


@pytest.mark.parametrize(
    "line",
    ["a 1 0 1", "a 1 -1 1 x", "a 1 0 nan x", "a 1 0 1e999 x", "a 1 0 1 new york", "a,1,0,1,x"],
)
def test_invalid_ctm_line_is_located(tmp_path, line):
    (tmp_path / "x.ctm").write_text(f"a 1 0 1 x\n\n{line}\n")
    with pytest.raises(InputError, match="line 3"):
        read_ctm(tmp_path / "x.ctm")


TOKENS = st.text("abAEʃ@:_'0é#", min_size=1, max_size=4)
SECONDS = st.floats(0, 1e5)


@property_test
@given(
    entries=st.lists(
        st.tuples(TOKENS, st.sampled_from("1AB"), SECONDS, SECONDS, TOKENS), min_size=1
    ),
    separator=st.sampled_from([" ", "\t", "   "]),
    ending=st.sampled_from(["\n", "\r\n", " 0.93\n", "\n\n;; a 1 0 1 x\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_ctm_round_trip_is_exact(tmp_path_factory, entries, separator, ending, encoding):
    path = tmp_path_factory.getbasetemp() / "round_trip.ctm"
    lines = (separator.join(map(str, entry)) + ending for entry in entries)
    path.write_bytes("".join(lines).encode(encoding))
    expected = {}
    for key, channel, start, duration, label in entries:
        expected.setdefault(key, {}).setdefault(channel, []).append(
            (start, start + duration, label)
        )
    assert read_ctm(path) == expected


FIELDS = st.sampled_from(["a", "1", "0.5", "1e400", "-2", "nan", ",", ";;", "٣", "\0", "\n", "\n"])


@property_test
@given(st.binary() | st.lists(FIELDS, max_size=12).map(lambda fields: " ".join(fields).encode()))
def test_any_bytes_give_valid_intervals_or_an_input_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed.ctm"
    path.write_bytes(content)
    try:
        channels = [each for by_channel in read_ctm(path).values() for each in by_channel.values()]
    except InputError as error:
        assert path.name in str(error)
    else:
        assert all(0 <= start <= end < np.inf for each in channels for start, end, _ in each)


@property_test
@given(st.lists(st.integers(0, 60), unique=True, min_size=2), st.randoms(use_true_random=False))
def test_find_labels_matches_a_linear_search(edges, random):
    edges = sorted(edges)
    intervals = [(a, b, random.choice(["", "x", "X"])) for a, b in pairwise(edges)]
    random.shuffle(intervals)
    times = np.arange(-1, 62, 0.5)
    expected = [next((s for a, b, s in intervals if s and a <= t < b), None) for t in times]
    assert build_tier(*zip(*intervals, strict=True)).find_labels(times).tolist() == expected


def test_overlapping_intervals_are_refused():
    with pytest.raises(AlignmentError, match=r"overlapping intervals at 0\.5 s"):
        build_tier([0, 0.5], [1, 1.5], "ab")
