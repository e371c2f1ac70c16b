import csv
import gzip
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mi_lightning.corpora.readers.numeric import parse_numeric_columns
from mi_lightning.corpora.readers.tabular import read_table_file
from mi_lightning.errors import InputError

EXPECTED = pd.DataFrame(
    {
        "speaker": ["01", "1", "NA"],
        "group": ["control", "control", "patiënt"],
        "a_1": [0.5, 1234.25, -3.0],
        "b_1": [1.125, 2.0, 0.001],
    }
)
CLEAN = "speaker,group,a_1,b_1\n01,control,0.5,1.125\n1,control,1234.25,2\nNA,patiënt,-3,1e-3\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
QUOTED = "".join(f'"{line.replace(",", '","')}"\n' for line in CLEAN.splitlines())
VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "mixed line endings": CLEAN.replace("\n", "\r\n", 2),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "no final line ending": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "quoted": QUOTED,
    "quoted tabs": QUOTED.replace(",", "\t"),
    "quoted with spaces": QUOTED.replace(",", ", "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\xa0234"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "title": "Study 2, by day, by room, by desk, final\n\n" + GERMAN,
    "title with a quote": '"Study 2\n' + CLEAN,
    "export details": "sep=,\nExported:,2026-01-01\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n,\n"),
    "header as words": CLEAN.replace("speaker,group,a_1", "SPEAKER ,Group,A 1"),
    "header cell on two lines": CLEAN.replace("a_1", '"A\n1"'),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in header": CLEAN.replace("\n", ",,\n", 1),
    "trailing separator in rows": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "spellings": CLEAN.replace("control", "Control.", 1).replace("ë", "e\u0308"),
    "minus sign": CLEAN.replace("-3", "\u22123"),
}


@pytest.fixture
def read_table(tmp_path, read_user_data):
    def read_content(content, **options):
        # The directory's name must be taken for neither a glob nor a Hive partition.
        path = tmp_path / "seed=1 [é]" / "table.CSV"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_user_data("table", path, **options)

    return read_content


def assert_equals_clean(corpus):
    pd.testing.assert_frame_equal(corpus.rows[list(EXPECTED)], EXPECTED)
    assert (corpus.labels, corpus.numeric_columns) == (["group"], ["a_1", "b_1"])
    assert corpus.rows["id"].tolist() == ["row 1", "row 2", "row 3"]
    assert not corpus.has_audio
    assert not corpus.skipped


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_variant_equals_clean_table(read_table, variant):
    assert_equals_clean(read_table(VARIANTS[variant]))


def test_gzip_equals_clean_table(tmp_path, read_user_data):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_equals_clean(read_user_data("table", tmp_path / "t.csv.gz"))


def test_short_utf8_is_never_read_as_windows_1252(read_table):
    assert read_table("speaker,x,y\ns0,Δf0,?\n").rows["x"].tolist() == ["Δf0"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["patient", "patiënt", "пациент"])
def test_utf16_without_byte_order_mark_error_names_cause(read_table, encoding, word):
    with pytest.raises(InputError, match=r"UTF-16 with(out)? a byte-order mark"):
        read_table(CLEAN.replace("patiënt", word).encode(encoding))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", " "),
        "Study 2\n\n" + CLEAN.replace(",", "   "),
        GERMAN.replace(";", " "),
        QUOTED.replace(",", " "),
        'speaker x\n"1" "a, b" 0.5\n"2" "c, d" 1.5\n',
    ],
    ids=["single", "aligned", "decimal commas", "quoted", "row names"],
)
@pytest.mark.parametrize("speaker", [None, "unique"])
def test_space_separated_table_error_names_separator(read_table, content, speaker):
    with pytest.raises(InputError, match="uses spaces as its separator"):
        read_table(content, **({"speaker": speaker} if speaker else {}))


def test_title_with_spaces_is_not_space_separated_header(read_table):
    corpus = read_table("Means by speaker\nF0 mean, F1 mean\n120, 500\n", speaker="unique")
    assert corpus.numeric_columns == ["f0_mean", "f1_mean"]


def test_workbook_skips_cover_title_and_hidden_sheet(tmp_path, read_user_data):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["this study"]}).to_excel(book, sheet_name="cover")
        EXPECTED[:1].to_excel(book, sheet_name="old")
        book.sheets["old"].sheet_state = "hidden"
        EXPECTED.to_excel(book, sheet_name="data", startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "Results"
        book.sheets["data"].merge_cells("A1:F1")
        book.sheets["data"].merge_cells("D4:D5")
        pd.DataFrame({"speaker": ["1"], "age": [3]}).to_excel(book, sheet_name="ages")
    corpus = read_user_data("table", tmp_path / "t.xlsx")
    assert_equals_clean(corpus)
    assert "Only the first of 2 sheets" in corpus.notes[0]


def test_sheets_with_same_columns_need_sheet_setting(tmp_path, read_user_data):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        EXPECTED[:2].assign(extra=1).iloc[:, ::-1].to_excel(book, sheet_name="North")
        EXPECTED.to_excel(book, sheet_name="South Site")
    with pytest.raises(InputError, match=r"'North', 'South Site'.*sheet=North"):
        read_user_data("table", path)
    with pytest.raises(InputError, match="Did you mean North"):
        read_user_data("table", path, sheet="Nort")
    assert_equals_clean(read_user_data("table", path, sheet="south site"))


def test_parquet_types_are_kept(tmp_path, read_user_data):
    path = tmp_path / "t.parquet"
    EXPECTED.astype({"group": "category"}).set_axis([5, 3, 9]).to_parquet(path)
    assert_equals_clean(read_user_data("table", path))
    frame = pd.DataFrame({"Speaker": [1.0, 2.0], "ok": [True, False], "n": [3, 4], "v": [[1], [2]]})
    frame.attrs["synthetic"] = True
    frame.to_parquet(path)
    corpus = read_user_data("table", path)
    assert corpus.rows.loc[0, "speaker":].to_dict() == {"speaker": "1", "ok": "true", "n": 3}
    assert corpus.synthetic


def test_long_lines_and_bracketed_names_are_read(read_table):
    names = [f"{'long_name_' * 30}[{n}]_amean" for n in range(500)]
    assert read_table(f"{';'.join(names)};speaker\n{'0,5;' * 500}a\n").numeric_columns == names


def test_plain_tsv_keeps_quotes_as_typed(read_table):
    texts = ['"Yes," she said', '"Unclosed', 'It is 5"', '"', '"']
    content = "speaker\ttext\tx\n" + "".join(f"s\t{text}\t{n}\n" for n, text in enumerate(texts))
    assert read_table(content).rows["text"].tolist() == texts


@pytest.mark.parametrize("separator", [",", "\t"])
def test_quoted_cell_may_span_lines(read_table, separator):
    text = f"Well{separator} yes{separator}\nI think"
    content = 'speaker,text,x\na,"TEXT",1\nb,no,2\n'.replace(",", separator).replace("TEXT", text)
    assert read_table(content).rows["text"].tolist() == [text, "no"]


@pytest.mark.parametrize("cells", ["0.5% 0 NA 12%", "0,5\xa0% 0% - 12\xa0%", "0.5Hz 0Hz ? 12Hz"])
def test_column_with_a_unit_is_numeric(read_table, cells):
    content = "speaker;x;y\n" + "".join(f"s;{cell};1\n" for cell in cells.split(" "))
    np.testing.assert_array_equal(read_table(content).rows["x"], [0.5, 0, np.nan, 12])


@pytest.mark.parametrize(
    "cells",
    [
        ("-1.5 syll/s", "2 syll/s", "-3.25 syll/s"),
        ("-1,5 dB SPL", "2,0 dB SPL", "-3,25 dB SPL"),
        ("-1.5‰", "2‰", "-3.25‰"),
        ("(1.5)", "2", "(3.25)"),
        ("1.5-", "2", "3.25-"),
    ],
)
def test_any_unit_or_accounting_sign_of_a_fraction_is_parsed(read_table, cells):
    content = "speaker;x\n" + "".join(f"s;{cell}\n" for cell in cells)
    assert read_table(content).rows["x"].tolist() == [-1.5, 2, -3.25]


@pytest.mark.parametrize(
    "cells", [("1 mild", "1 mild", "2 severe"), ("20s", "30s"), ("2.5 mg", "5 mg", "placebo")]
)
def test_classes_that_start_with_numbers_stay_labels(read_table, cells):
    content = "speaker,group,x\n" + "".join(f"s,{cell},{n}\n" for n, cell in enumerate(cells))
    assert read_table(content).rows["group"].tolist() == list(cells)


def test_statistic_alone_in_the_last_row_is_a_speaker(read_table):
    assert read_table("speaker,x\nMax,1\nSD,2\n").rows["speaker"].tolist() == ["Max", "SD"]


def test_greek_symbol_in_a_column_name_keeps_its_case(read_table):
    corpus = read_table("speaker,ΔF0,δF0,Mean Σ,Ηλικία\ns,1,2,3,4\n")
    assert corpus.numeric_columns == ["Δf0", "δf0", "mean_Σ", "ηλικία"]


def test_numeric_column_converts_to_label_as_typed(read_table):
    content = "Who,Stage,Grade,x\n1,01,1,0.5\n2,1,2,0.7\n3,2,2a,0.9\n"
    corpus = read_table(content, speaker="who", labels=["STAGE", "grade", "absent"])
    assert corpus.rows["stage"].dtype == "Int64"
    corpus = corpus.convert_to_labels(["stage", "grade"])
    assert (corpus.labels, corpus.numeric_columns) == (["grade", "stage"], ["x"])
    assert corpus.rows["stage"].tolist() == ["01", "1", "2"]


def test_misspelled_speaker_column_error_suggests_name(read_table):
    with pytest.raises(InputError, match="Did you mean patient"):
        read_table("Title\npatient,x\n1,0.5\n", speaker="patent")


def test_unique_speakers_follow_paths(read_table):
    assert read_table("0,1\n0.5,2\n0.7,3\n", speaker="unique").rows["speaker"].nunique() == 2
    rows = read_table("path,x\na.wav,1\na.wav,2\nb.wav,3\n", speaker="unique").rows
    assert rows["speaker"].tolist() == ["a.wav", "a.wav", "b.wav"]


@pytest.mark.parametrize("cell", ["", "NA", "nan", "-inf", "#DIV/0!", "--undefined--"])
def test_placeholder_is_missing(read_table, cell):
    rows = read_table(CLEAN.replace("0.5", cell)).rows
    np.testing.assert_array_equal(rows["a_1"], [np.nan, 1234.25, -3])


def test_labels_merge_by_case_and_spacing_unless_exempt(read_table):
    corpus = read_table(
        "speaker,phone,visit_id,tone,sex,dx,smoking,digits\n"
        "anna,e,v1,h,f,PD,Non  smoker,1 2 x\nAnna,E,V1,H,F,pd,nonsmoker,12 x\n",
        case_sensitive=["Tone"],
    )
    class_counts = corpus.rows.loc[:, "speaker":].nunique()
    assert class_counts[class_counts == 1].index.tolist() == ["sex", "dx", "smoking"]
    assert set(corpus.column_notes) == {"sex", "dx", "smoking", "speaker"}
    assert not {"anna", "pd", "nonsmoker"} & set(str(corpus.column_notes).lower().split())
    with pytest.raises(InputError, match=r"case_sensitive.*Did you mean group"):
        read_table(CLEAN, case_sensitive=["grup"])


def test_duplicate_rows_count_once_unless_values_are_coarse(read_table):
    corpus = read_table(CLEAN + CLEAN.splitlines()[1])
    assert len(corpus.rows) == 3
    assert corpus.skipped == [{"path": "table.CSV, row 4", "reason": "a copy of an earlier row"}]
    assert len(read_table("speaker,x\na,1\na,1\na,2\nb,1\nb,2\n").rows) == 5


INVALID_TABLES = {
    "'a_1' holds 'about 1' in row 1": CLEAN.replace("0.5", "about 1"),
    "decimal comma or a thousands comma": 'speaker,x\na,"1,234"\nb,7\n',
    "'7.5' in row 3.*another decimal mark": "speaker;x\na;0,5\nb;0,7\nc;7.5\n",
    "'0.5' in row 2": "speaker,x\na,1%\nb,0.5\nc,2%\n",
    "line 3, has 3 of 4 cells": CLEAN.replace("1234.25,", ""),
    "line 5, has 3 of 4 cells": "Title\n\n" + CLEAN.replace("1234.25,", ""),
    "line 2, has 3 of 4 cells": CLEAN.replace("0.5,", ""),
    "line 4, has more cells": CLEAN.replace("-3", "-3,5"),
    "line 3.*text after a closing quote": CLEAN.replace("\n1,control", '\n1,"con"trol'),
    "ARFF": "@relation x\n\n@attribute name string\n@attribute f0 numeric\n\n@data\n'a',1\n",
    "sums up": CLEAN + "Total,,1231.75,3.126\n",
    "'Mean', sums up": CLEAN + "Mean,,410.5,1.04\nSD,,0.5,0.25\nN,,3,3\n",
    "two columns named 'a_1'": CLEAN.replace("b_1", "A_1"),
    "no rows": "speaker,x\n",
    "holds no rows": "",
    "no header": "a,0.5,0.25\nb,0.7,0.1\n",
    "CSV UTF-8": CLEAN.encode() + b"\x81\x8d,b,1,2\n",
    "20,001 columns": ",".join(f"c{n}" for n in range(20_001)),
}


@pytest.mark.parametrize("message", INVALID_TABLES)
def test_invalid_table_error_names_cause(read_table, message):
    with pytest.raises(InputError, match=message):
        read_table(INVALID_TABLES[message])


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz"])
def test_damaged_file_is_rejected(write_files, read_user_data, name):
    with pytest.raises(InputError, match="cannot be read as a table"):
        read_user_data("table", write_files(name) / name)


def test_shared_mixed_case_labels_equal_reference(read_user_data, shared):
    mixed, reference = (
        read_user_data("table", shared / f"cases/inputs/tables/mixed_case_{name}.csv").rows["dx"]
        for name in ("labels", "reference")
    )
    assert mixed.nunique() == 2
    assert mixed.str.upper().equals(reference)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.sampled_from(".,"))
def test_float_round_trips_with_either_decimal_mark(values, mark):
    values = [0.5, *values]
    cells = pd.DataFrame({"x": [repr(value).replace(".", mark) for value in values]})
    assert parse_numeric_columns(cells, "table.csv")["x"].tolist() == values


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text('ab,;"\né ', max_size=6), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_cells_round_trip_through_csv_writer(tmp_path_factory, texts, separator):
    buffer = io.StringIO()
    rows = [["speaker", "text", "x"], *(["s", text, "1"] for text in texts)]
    csv.writer(buffer, delimiter=separator).writerows(rows)
    (path := tmp_path_factory.getbasetemp() / "round_trip.csv").write_text(buffer.getvalue())
    cells = read_table_file(path, ["speaker"]).rows["text"]
    assert cells.fillna("").tolist() == [text.strip() for text in texts]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(["speaker,x\n", "a,1\n", "NA", *'a1.,;\t"\n %\0']), max_size=12))
def test_fuzzed_table_gives_corpus_or_input_error(tmp_path_factory, read_user_data, tokens):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.csv").write_text("".join(tokens))
    with suppress(InputError):
        assert read_user_data("table", path, speaker="unique").rows["id"].is_unique
