import math

import pytest

from mi_lightning.errors import InputError
from mi_lightning.estimates import Result, format_p_value


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (("dependent", 0.5, 0.3, 0.7, 0.005), "0.50 nats, with a 95% interval of 0.30 to 0.70"),
        (("dependent", 0.5, None, None, 0.005), "roughly 0.50 nats"),
        (("none_found", 0.0, 0.0, 0.08, 0.6), "at most 0.08 nats"),
        (("none_found", 0.0, 0.0, 0.001, 0.6), "at most 0.01 nats"),
        (("uncalibrated", 0.0, 0.0, math.inf, 0.6), "could hide dependence"),
        (("too_few", 0.1, None, None, 0.3), "Too few speakers to tell"),
        (("uncalibrated", None, None, None, None), "no interval or test"),
    ],
)
def test_the_sentence_says_what_may_be_concluded(values, words):
    named = dict(zip(["verdict", "mi", "low", "high", "p_value"], values, strict=True))
    assert words in Result(**named, rows=500, speakers=24).sentence()


def test_bits_on_request():
    result = Result(
        mi=math.log(2),
        low=0,
        high=math.log(4),
        p_value=0.01,
        verdict="dependent",
        rows=9,
        speakers=9,
    )
    assert "1.00 bits, with a 95% interval of 0.00 to 2.00" in result.sentence("bits")
    with pytest.raises(InputError, match="Did you mean bits"):
        result.sentence("bit")


def test_too_few_points_to_the_power_simulation():
    assert "simulate_power" in str(Result(mi=0.1, p_value=0.3, rows=60, speakers=6))


def test_notebook_display_keeps_names_as_text():
    contribution = {"x": ["<b>f0"], "y": ["age"], "nats": 0.25, "kind": "linear"}
    values = {"mi": 0.3, "low": 0.2, "high": 0.4, "p_value": 0.01, "rows": 60, "speakers": 30}

    html = Result(**values, covariates=["<i>sex"], carriers=[contribution])._repr_html_()

    assert "0.30 nats, with a 95% interval of 0.20 to 0.40" in html
    assert "&lt;b&gt;f0" in html and "&lt;i&gt;sex" in html and "0.250" in html


@pytest.mark.parametrize(("p_value", "expected"), [(0.0498, "p = 0.049"), (0.0502, "p = 0.05")])
def test_significant_p_value_is_not_rounded_up_to_level(p_value, expected):
    assert format_p_value(p_value) == expected
