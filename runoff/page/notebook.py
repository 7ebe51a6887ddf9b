"""A result in a notebook: its view, as HTML."""

from markupsafe import Markup

from runoff.page.markup import render
from runoff.views.model import blocks_of, register_every_view
from runoff_traces.base.documents import Result


def view(result: Result) -> str | None:
    """None for a result without a view, which a notebook then shows as text."""
    register_every_view()
    blocks = blocks_of(result)
    return render("notebook.html", blocks=blocks) if blocks else None


def framed(page: str) -> str:
    """A whole page in a frame, so that its styles and the notebook's stay apart."""
    frame = Markup('<iframe title="Runoff report" sandbox srcdoc="{}" style="{}"></iframe>')
    return str(frame.format(page, "width:100%;height:720px;border:0"))
