"""Parsing of user-written YAML files, validated against a pydantic model or a dataclass."""

import os
import re
import unicodedata
from dataclasses import fields, is_dataclass
from datetime import date
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from fieldpheno.common.encoding import detect_encoding
from fieldpheno.common.strings import find_name, suggest_name
from fieldpheno.errors import ConfigError

_NULL_TAG = "tag:yaml.org,2002:null"
# The comma in 1,500 may be a thousands separator, so that form does not match and fails validation.
_DECIMAL_COMMA = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d+,\d+([eE][-+]?\d+)?")
_SYNTAX_NO_BREAK_SPACE = re.compile(r"(?<![^\s:-])\xa0")
"""In indentation, or after a key or a dash, as in text that is copied from a web page."""


def read_config[Schema](path: str | Path, schema: type[Schema]) -> Schema:
    """Parse the YAML file `path` into an instance of `schema`, or raise `ConfigError`.

    Keys are matched regardless of letter case and separators. A relative `Path` value is resolved against
    the directory of `path`.
    """
    path = Path(path)
    try:
        text = path.read_text(detect_encoding(path.read_bytes()) or "utf-8")
        root = yaml.compose(_SYNTAX_NO_BREAK_SPACE.sub(" ", text), yaml.SafeLoader)
        content = {} if root is None or root.tag == _NULL_TAG else _convert_node(root, schema, path)
        return TypeAdapter(schema).validate_python(content)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(
            f"{path}, line {line_number}: {error.problem}. "
            "Write `key: value`, indent with spaces, and put Windows paths in single quotes."
        ) from error
    except (yaml.YAMLError, UnicodeError, RecursionError) as error:
        raise ConfigError(f"{path} cannot be read as YAML. Save it as plain text in UTF-8.") from error
    except ValidationError as error:
        raise ConfigError(f"{path}: {format_validation_error(error)}") from error
    except ValueError as error:  # From YAML's own types, as for the date 2025-13-01.
        raise ConfigError(f"{path} contains an invalid value ({error}). Correct it.") from error


def format_validation_error(error: ValidationError) -> str:
    """Format the first entry of `error` as a sentence that begins with the location of the invalid key."""
    details = error.errors()[0]
    # Pydantic also lists the members of a union, by their schema in brackets.
    keys = (
        f"item {key + 1}" if isinstance(key, int) else key for key in details["loc"] if "[" not in str(key)
    )
    location = ", ".join(keys) or "the file"
    if details["type"] == "missing":
        return f"{location} is missing. Add it."
    items = details["input"] if isinstance(details["input"], list | tuple) else [details["input"]]
    is_printable = all(isinstance(item, str | int | float | Path | date | None) for item in items)
    value = f" ({', '.join(map(str, items))})" if items and is_printable else ""
    return f"{location}{value} is invalid. {details['msg'].removeprefix('Value error, ').rstrip('.')}."


def _convert_node(node: yaml.Node, type_hint: Any, path: Path) -> Any:
    """Convert `node` to Python values according to `type_hint`.

    YAML's implicit typing would turn a column named `no` into False, and the plot id 010 into 8.
    """
    allowed_types = _flatten_type_hint(type_hint)
    if isinstance(node, yaml.ScalarNode):
        return _convert_scalar(node, allowed_types, path)
    type_arguments = (argument for allowed_type in allowed_types for argument in get_args(allowed_type))
    item_types = tuple(argument for argument in type_arguments if argument is not Ellipsis) or (Any,)
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item, item_types, path) for item in node.value]
    field_types = next(filter(None, map(_get_field_types, allowed_types)), None)
    content = {}
    for key, value in node.value:
        location = f"{path}, line {key.start_mark.line + 1}"
        name = _resolve_key(str(key.value), field_types, location) if field_types else str(key.value)
        if name in content:
            raise ConfigError(f"{location}: {key.value} is a duplicate key. Remove one occurrence.")
        if value.value != "":
            content[name] = _convert_node(value, field_types[name] if field_types else item_types[-1], path)
    return content


def _convert_scalar(node: yaml.ScalarNode, allowed_types: list[Any], path: Path) -> Any:
    text = node.value.strip()
    if node.tag == _NULL_TAG:
        return None
    if Path in allowed_types:
        resolved_path = _resolve_path(text, path.absolute().parent)
        # A value that may also be a name, such as a model's, is a path only if that path exists.
        return text if str in allowed_types and not resolved_path.exists() else resolved_path
    if float in allowed_types and _DECIMAL_COMMA.fullmatch(text):
        return text.replace(",", ".")
    if Any in allowed_types:
        return yaml.constructor.SafeConstructor().construct_object(node)
    literal_types = (allowed_type for allowed_type in allowed_types if get_origin(allowed_type) is Literal)
    literals = (literal for literal_type in literal_types for literal in get_args(literal_type))
    return next((literal for literal in literals if str(literal).lower() == text.lower()), text)


def _resolve_path(text: str, directory: Path) -> Path:
    """Return the path `text` relative to `directory`, in the Unicode normalization form that exists."""
    # Unlike `Path.expanduser`, this keeps a name such as ~old, which is no user's home directory.
    text = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111
    candidates = (text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text))
    return next(filter(Path.exists, map(directory.joinpath, candidates)), directory / text)


def _resolve_key(key: str, field_types: dict[str, Any], location: str) -> str:
    if name := find_name(key, field_types):
        return name
    raise ConfigError(f"{location}: there is no setting {key}. {suggest_name(key, field_types)}")


def _flatten_type_hint(type_hint: Any) -> list[Any]:
    """Return the types that `type_hint`, or a tuple of hints, allows, without unions and `Annotated`."""
    if get_origin(type_hint) is Annotated:
        return _flatten_type_hint(get_args(type_hint)[0])
    if get_origin(type_hint) in (Union, UnionType):
        return _flatten_type_hint(get_args(type_hint))
    if isinstance(type_hint, tuple):
        return [allowed_type for member in type_hint for allowed_type in _flatten_type_hint(member)]
    return [type_hint]


def _get_field_types(schema: Any) -> dict[str, Any] | None:
    """Return the type hint of each key of `schema`, or None if it is no dataclass or pydantic model."""
    if is_dataclass(schema):
        type_hints = get_type_hints(schema)
        return {field.name: type_hints[field.name] for field in fields(schema)}
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return {field.alias or name: field.annotation for name, field in schema.model_fields.items()}
    return None
