"""Vegetation indices as expressions over band names, the user's own included."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from fieldpheno.common.strings import suggest_name
from fieldpheno.errors import ConfigError

BUILTIN_INDICES = {
    "gli": "(2 * green - red - blue) / (2 * green + red + blue)",
    "ngrdi": "(green - red) / (green + red)",
    "exg": "(2 * green - red - blue) / (green + red + blue)",
    "ndvi": "(nir - red) / (nir + red)",
    "ndre": "(nir - rededge) / (nir + rededge)",
}
BAND_NAMES = ("red", "green", "blue", "rededge", "nir")
MAX_EXPRESSION_LENGTH = 500
_BAND_ALIASES = {"r": "red", "g": "green", "b": "blue", "re": "rededge", "red_edge": "rededge", "n": "nir"}
_FUNCTION_NAMES = ("abs", "sqrt", "log", "log10", "exp", "arctan", "arctan2", "minimum", "maximum", "where")
_TOKEN = re.compile(
    r"\s*(?:((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)|([a-z_]\w*)|(\*\*|[<>=]=|[-+*/^(),<>&|]))", re.ASCII
)


def parse_expression(name: str, text: str) -> str:
    """Return the expression `text` of the index `name` in numexpr's syntax, or raise `ConfigError`."""
    prefix, text, tokens, position = f"--index {name}={text}", text.strip().lower(), [], 0
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise ConfigError(f"--index {name} is longer than {MAX_EXPRESSION_LENGTH} characters. Shorten it.")
    while position < len(text):
        if not (match := _TOKEN.match(text, position)):
            raise ConfigError(
                f"{prefix} cannot contain {text[position:].strip()[0]!r}. Use + - * / ^ and ( )."
            )
        (number, word, operator), position = match.groups(), match.end()
        word = _BAND_ALIASES.get(word, word)
        if word and word not in (*BAND_NAMES, *_FUNCTION_NAMES):
            raise ConfigError(
                f"{prefix} has the unknown name {word}. {suggest_name(word, BAND_NAMES + _FUNCTION_NAMES)}"
            )
        # As floats, constants cannot grow into integers that take hours to compute.
        tokens.append(repr(float(number)) if number else word or operator.replace("^", "**"))
    expression = " ".join(tokens)
    try:
        shape = evaluate_expression(expression, dict.fromkeys(BAND_NAMES, np.ones(2, np.float32))).shape
    except (
        SyntaxError,
        TypeError,
        ValueError,
        ArithmeticError,
        NotImplementedError,
        AttributeError,
        KeyError,
    ) as error:
        raise ConfigError(
            f"{prefix} is not a valid expression. Write it as in (nir-red)/(nir+red)."
        ) from error
    if shape != (2,):
        raise ConfigError(f"{prefix} uses no band. Use some of {', '.join(BAND_NAMES)}.")
    return expression


def list_missing_bands(expression: str, band_names: Iterable[str]) -> list[str]:
    return sorted(set(re.findall(r"[a-z]+", expression)).intersection(BAND_NAMES).difference(band_names))


def evaluate_expression(expression: str, bands: Mapping[str, np.ndarray]) -> np.ndarray:
    import numexpr

    return numexpr.evaluate(expression, dict(bands), {}).astype(np.float32, copy=False)
