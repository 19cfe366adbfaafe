import numpy as np
import pytest

from fieldpheno.errors import ConfigError
from fieldpheno.traits.indices import evaluate_expression, parse_expression

BANDS = {
    name: np.array([value], np.float32)
    for name, value in (("red", 1), ("green", 2), ("rededge", 3), ("nir", 5))
}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(NIR-Green)/(NIR+Green)", 3 / 7),
        ("nir / RE - 1", 2 / 3),
        ("G^2 - sqrt(4*R)", 2),
        ("1.5e1*red/2", 7.5),
        ("nir > 2", 1),
    ],
)
def test_expression_is_read_as_people_type_it(text, expected):
    assert evaluate_expression(parse_expression("x", text), BANDS) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__(1)", "unknown name"),
        ("red.real", "cannot contain"),
        ("red[0]", "cannot contain"),
        ("gren / red", "Did you mean green"),
        ("(nir - red", "not a valid"),
        ("nir red", "not a valid"),
        ("9^9^9^9 * red", "not a valid"),
        ("1 + 2", "uses no band"),
        ("red+" * 200, "longer than"),
    ],
)
def test_invalid_expression_is_rejected(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_expression("x", text)
