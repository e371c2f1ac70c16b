import re

import pytest

from mi_lightning.errors import InputError

TABLE = "speaker,x\n007,0.1\n007,0.2\nb,0.3\nc,0.4\n"


@pytest.fixture
def read_codes(write_files, read_user_data):
    def read_table(codes, **options):
        text = "name,x\n" + "".join(f"{code},{index}.5\n" for index, code in enumerate(codes))
        path = write_files(texts={"t.csv": text}) / "t.csv"
        return read_user_data("table", path, **{"speaker": "name", **options})

    return read_table


@pytest.fixture
def join_speakers(write_files, read_user_data):
    def read_table(speakers, table=TABLE):
        root = write_files(texts={"t.csv": table, "people.csv": speakers})
        return read_user_data("table", root / "t.csv", speaker_table=str(root / "people.csv"))

    return read_table


@pytest.mark.parametrize(
    "template",
    ["rec_P{:02}_{}", "site_{}-{:03}", "s{}_take{}.wav", "{}.{}", "data/p{}/{}.wav", "a/p{} {}"],
)
def test_speaker_inside_id_error_offers_working_pattern(read_codes, template):
    codes = [template.format(speaker, take) for speaker in range(8) for take in range(9, 12)]
    with pytest.raises(InputError, match="name 8 speakers") as error:
        read_codes(codes)
    pattern = re.search("'speaker_pattern=(.*?)'", str(error.value))[1]
    speakers = read_codes(codes, speaker_pattern=pattern).rows["speaker"]
    assert speakers.factorize()[0].tolist() == [index // 3 for index in range(24)]
    assert read_codes(codes, speaker="unique").rows["speaker"].nunique() == 24


@pytest.mark.parametrize(
    "codes",
    [
        [f"{group}_{n}" for group in "abcdefg" for n in range(9)],
        [f"p{n}_1" for n in range(30)],
        [f"p{n}" for n in range(100)],
        [f"p{n}_{take}" for n in range(9) for take in (1, 2, 2)],
    ],
)
def test_ordinary_speaker_codes_are_kept(read_codes, codes):
    assert read_codes(codes).rows["speaker"].tolist() == codes


def test_speaker_pattern_captures_labels_and_must_match(read_codes):
    rows = read_codes(["hc_a_1", "pd_b_1"], speaker_pattern="@group@_@speaker@_*").rows
    assert rows[["speaker", "group"]].to_numpy().tolist() == [["a", "hc"], ["b", "pd"]]
    with pytest.raises(InputError, match="does not match 'b'"):
        read_codes(["a_1", "b"], speaker_pattern="@speaker@_*")
    with pytest.raises(InputError, match="must capture @speaker@"):
        read_codes(["a_1"], speaker_pattern="*")


def test_speaker_table_is_joined_by_code(join_speakers, tmp_path):
    corpus = join_speakers("Participant ID;Age;Sex\nb;31;F\nz;1;m\n007;70;f\n007;70;f\n")
    assert corpus.rows["age"].fillna(-1).tolist() == [70, 70, 31, -1]
    assert corpus.rows["sex"].fillna("").tolist() == ["f", "f", "f", ""]
    assert corpus.numeric_columns == ["x", "age"]
    assert corpus.notes == ["1 of 3 speakers are not in people.csv."]
    assert tmp_path / "people.csv" in corpus.input_files


def test_speaker_table_fills_a_column_that_agrees(join_speakers):
    corpus = join_speakers("speaker,sex\na,f\nb,m\n", "speaker,sex,x\na,f,0.1\nb,,0.2\n")
    assert corpus.rows["sex"].tolist() == ["f", "m"]


def test_speaker_table_joins_a_directory(write_files, read_user_data):
    root = write_files("a/1.wav", "b/1.wav", texts={"people.csv": "speaker,age\nb,8\na,9\n"})
    options = {"pattern": "@speaker@/*", "speaker_table": str(root / "people.csv")}
    assert read_user_data("folder", root, **options).rows["age"].tolist() == [9, 8]


@pytest.mark.parametrize(
    ("speakers", "message"),
    [
        ("speaker,age\n7,70\nb,31\n", "no speaker '007'.*leading zeros"),
        ("speaker,age\nz,70\n", "no speaker '007'"),
        ("speaker,age\nb,31\nb,32\n", "row 2, gives other values"),
        ("person,age\nb,31\n", "does not identify the speakers"),
        ("speaker,x\nb,31\n", "'x' is both"),
    ],
)
def test_invalid_speaker_table_error_names_cause(join_speakers, speakers, message):
    with pytest.raises(InputError, match=message):
        join_speakers(speakers)
