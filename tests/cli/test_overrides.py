import shlex

import pytest
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mi_lightning.cli import train
from mi_lightning.cli.overrides import format_command, normalize_override

NAMES = st.text("aé1. (_-Ж'&=", min_size=1, max_size=12).filter(lambda name: name[0] == "a")


@settings(derandomize=True, max_examples=15, database=None, deadline=None)
@given(NAMES.map(str.strip))
def test_path_arrives_as_it_was_typed(configure, name):
    assert configure("datasets=folder", f"path=/data/{name}").path == f"/data/{name}"


@pytest.mark.parametrize(
    ("typed", "value"),
    [("01", "01"), ("1.50", "1.50"), ("true", "true"), ("[né,2]", ["né", "2"]), ("'a,b'", "a,b")],
)
def test_value_of_where_stays_text(configure, typed, value):
    assert configure(f"where.group={typed}").where == {"group": value}


@pytest.mark.parametrize("name", ["größe", "Δf0", "01", "age.group", "layer:6", "F1 (Hz)", "年龄"])
def test_any_name_can_be_part_of_a_key(configure, name):
    config = configure(f"where.{name}=a", f"features.speakers.{name}.pitch_floor=60")

    assert config.where == {name: "a"}
    assert config.features.speakers == {name: {"pitch_floor": 60}}


def test_stored_command_has_names_as_they_were_typed(run_command, monkeypatch):
    def print_command(composed):
        context = HydraConfig.get()
        print(format_command(context, context.overrides.task))

    monkeypatch.setattr(train, "run_hydra_job", print_command)
    (argument,) = shlex.split(run_command("where.größe=$2e$").stdout)[1:]

    assert argument == "++where.größe='$2e$'"
    assert normalize_override(argument) == normalize_override("where.größe=$2e$")


def test_new_set_needs_no_plus(configure):
    assert configure("features.sets.mine=[hnr,f0_mean]").features.sets["mine"] == ["hnr", "f0_mean"]


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("a[1]_*", ["a[1]_*"]),
        ("[a[1],b[2]_c]", [["a[1]", "b[2]_c"]]),
        ("a[1],b[2]", ["a[1]", "b[2]"]),
        ("[a[1],b],[c, d]", [["a[1]", "b"], ["c", "d"]]),
        ("['a,b',c[1]]", [["a,b", "c[1]"]]),
        ("[ab]_[12]", ["[ab]_[12]"]),
        ("[]", [[]]),
    ],
)
@pytest.mark.parametrize("key", ["pair.x", "codes", "covariates", "features.sets.mine"])
def test_brackets_make_a_list_only_around_a_whole_value(key, typed, values):
    parser = OverridesParser.create()
    override = parser.parse_override(normalize_override(f"{key}={typed}"))
    jobs = override.sweep_string_iterator() if override.is_sweep_override() else [None]
    overrides = [parser.parse_override(f"k={job}") if job else override for job in jobs]

    assert [each.value() for each in overrides] == values


@settings(derandomize=True, max_examples=300, database=None, deadline=None)
@given(st.sampled_from(["pair.x", "path", "where.a"]), st.text("a1[],'\" *(\\é", max_size=10))
def test_normalize_override_is_idempotent(key, value):
    normalized = normalize_override(f"{key}={value}")

    assert normalize_override(normalized) == normalized


KEYS = "seed pair pair.x where.a path codes logger trainer.a features.sets.a datasets power.mi"
FRAGMENTS = [*"a1[]{},:'\" *()\\é$=.~+@", "null", "true", "${", "???", "range(", "1e9"]


@settings(
    derandomize=True,
    max_examples=30,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.sampled_from(["", "", "+", "~"]),
    st.sampled_from(KEYS.split()),
    st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join),
)
def test_any_override_gives_a_config_or_a_short_error(run_command, monkeypatch, prefix, key, value):
    monkeypatch.setattr(train, "run_hydra_job", lambda composed: train.validate_config(composed))
    process = run_command(f"{prefix}{key}={value}")

    assert process.returncode == 0 or "Error: " in process.stderr
    assert "Traceback" not in process.stderr
