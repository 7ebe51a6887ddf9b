"""JSON values as a column of text."""

from typing import Any

import msgspec
import polars as pl


def as_text(values: list[Any]) -> pl.Series:
    """JSON values as the text of cells. Strings stay as they are, and the rest is written out."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return pl.Series(values, dtype=pl.Boolean).cast(pl.String)
    if kinds - {str}:
        values = [value if type(value) is str else _written(value) for value in values]
    return pl.Series(values, dtype=pl.String)


def is_nested(values: list[Any]) -> bool:
    return not {list, dict}.isdisjoint(map(type, values))


def _written(value: Any) -> str | None:
    text = msgspec.json.encode(value, enc_hook=repr).decode()
    return None if text == "null" else text
