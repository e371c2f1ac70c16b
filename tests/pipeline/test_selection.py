from itertools import combinations

import pytest

from mi_lightning.errors import InputError
from mi_lightning.features.columns import list_column_variants, list_feature_columns
from mi_lightning.features.settings import FIVE_SETS
from mi_lightning.pipeline.selection import (
    Column,
    ColumnResolver,
    ColumnRole,
    ColumnType,
    exclude_columns,
    remove_shared_columns,
)


def create_feature(name, **options):
    return Column(name, ColumnType.NUMERIC, ColumnRole.FEATURE, **options)


@pytest.fixture(scope="module")
def resolver(configure):
    columns = [
        *(create_feature(name, is_extracted=True) for name in list_feature_columns()),
        *(Column(n, ColumnType.CATEGORICAL, ColumnRole.METADATA) for n in ("emotion", "speaker")),
        *(Column(n, ColumnType.NUMERIC, ColumnRole.METADATA) for n in ("age", "source", "f0_note")),
    ]
    return ColumnResolver(
        columns={column.name: column for column in columns},
        sets=configure().features.sets,
        embeddings={"content": [create_feature("content[0]", vector="content")]},
        get_layer_columns=lambda layer: [f"layer{layer}[0]"],
    )


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ("HNR", ["hnr"]),
        ("label:Emotion", ["emotion"]),
        ("Age", ["age"]),
        (["content", "layer:3", "age"], ["content[0]", "layer3[0]", "age"]),
        (["f1_mean", "f[12]_mean"], ["f1_mean", "f2_mean"]),
    ],
)
def test_select_variable_resolves_each_kind_of_name(resolver, items, expected):
    assert resolver.select_variable(items).column_names == expected


def test_select_variable_resolves_sets_and_globs(resolver):
    assert len(resolver.select_variable("filter").columns) == 32
    jitters = resolver.select_variable("jitter_*").column_names
    assert set(jitters) == set(list_column_variants("jitter_local"))


def test_numeric_metadata_is_a_label_only_on_request(resolver):
    assert not resolver.select_variable("age").is_categorical
    assert resolver.select_variable("label:age").is_categorical


def test_metadata_never_enters_a_set_or_a_glob_of_features(resolver):
    assert len(resolver.select_variable("source").columns) == 9
    assert "f0_note" not in resolver.select_variable("f0_*").column_names


def test_glob_reads_brackets_literally_and_skips_design_columns():
    names = ["mfcc[1]_mean", "mfcc[1]_std", "mfcc1_mean", "mfcc[2]_mean", "site"]
    resolver = ColumnResolver({name: create_feature(name) for name in names}, design_names=["site"])

    assert resolver.select_variable("mfcc[1]_*").column_names == names[:2]
    assert resolver.select_variable("*").column_names == names[:4]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("sorce", "Did you mean source"),
        ("label:emoton", "Did you mean emotion"),
        ("emotion", "Write label:emotion"),
        (["hnr", "label:emotion"], "mixes labels with features"),
        ([], "is empty"),
    ],
)
def test_select_variable_refuses_a_bad_name_with_the_remedy(resolver, items, message):
    with pytest.raises(InputError, match=message):
        resolver.select_variable(items)


@pytest.mark.parametrize("pair", list(combinations(FIVE_SETS, 2)))
def test_remove_shared_columns_keeps_the_narrower_set_whole(resolver, pair):
    narrow, wide = sorted(map(resolver.select_variable, pair), key=lambda each: len(each.columns))
    kept, reduced = remove_shared_columns(narrow, wide)

    assert kept == narrow
    assert remove_shared_columns(wide, narrow) == (reduced, kept)
    variants = {variant for name in kept.column_names for variant in list_column_variants(name)}
    assert not variants & set(reduced.column_names)


def test_sets_keep_19_8_and_9_columns_without_source_and_filter(resolver):
    names = resolver.select_variable(["source", "filter"]).column_names
    sets = map(resolver.select_variable, ["emotional", "linguistic", "pathological"])
    assert [len(exclude_columns(each, names).columns) for each in sets] == [19, 8, 9]


def test_remove_shared_columns_refuses_identical_selections(resolver):
    with pytest.raises(InputError, match="Choose variables that differ"):
        remove_shared_columns(*map(resolver.select_variable, ["source", "source"]))
