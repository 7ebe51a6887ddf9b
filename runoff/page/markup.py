"""Templates, in which every value is escaped, and charts as SVG."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from runoff.charts.vega_lite import Spec
from runoff.render.html import MOST_CHARACTERS, MOST_ROWS, html, shown
from runoff.views import text
from runoff_traces.base.errors import counted


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def svg(chart: Spec) -> Markup:
    """Vega escapes the text that it draws. The template gives the chart one label for readers."""
    import vl_convert

    config = chart["config"] | {"aria": False, "background": "transparent"}
    return Markup(vl_convert.vegalite_to_svg(chart | {"config": config}, allowed_base_urls=[]))


def _both_ends(output: str) -> str:
    """A long output without its middle, since the answer is at its end."""
    half = MOST_CHARACTERS // 2 - 40
    if len(output) <= MOST_CHARACTERS:
        return output
    left_out = counted(len(output) - 2 * half, "character")
    return f"{output[:half]}\n[{left_out} left out]\n{output[-half:]}"


def _as_text(value: object) -> object:
    return shown(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("runoff.page"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"clipped": text.clipped, "counted": counted, "both_ends": _both_ends}
    environment.globals |= {"text": text, "MOST_ROWS": MOST_ROWS, "html": html}
    return environment
