"""The pieces of a Vega-Lite specification, as the JSON that its documentation describes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

Spec: TypeAlias = dict[str, Any]


def number(field: str, **settings: Any) -> Spec:
    return {"field": field, "type": "quantitative", **settings}


def category(field: str, **settings: Any) -> Spec:
    return {"field": field, "type": "nominal", **settings}


def keyed(field: str, styles: dict[str, Any], legend: Spec | None) -> Spec:
    """A channel that gives each value of a field its own colour, shape or dash."""
    return category(
        field, scale={"domain": list(styles), "range": [*styles.values()]}, legend=legend
    )


def either(test: str, if_true: object, otherwise: object) -> Spec:
    return {"condition": {"test": test, "value": if_true}, "value": otherwise}


def tooltip(name: str, figures: Sequence[str]) -> list[Spec]:
    return [category(name), *map(number, figures)]


def mark(kind: str, encoding: Spec, *, where: str | None = None, **style: Any) -> Spec:
    """One layer. `where` is an expression that selects the rows that it draws."""
    layer: Spec = {"mark": {"type": kind, **style}, "encoding": encoding}
    if where:
        layer["transform"] = [{"filter": where}]
    return layer
