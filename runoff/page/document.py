"""The whole page: no script, nothing to load, no flag and no local path."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import PurePath
from typing import Final

from markupsafe import Markup
from msgspec.structs import replace

from runoff.charts.style import WIDTH
from runoff.charts.vega_lite import Spec
from runoff.page import comparing, judge, missed, provenance, recorded
from runoff.page.markup import render, svg
from runoff.page.opening import opening
from runoff.page.parts import Figure, Parts, Section
from runoff.render.html import html
from runoff.views.model import Block, Table
from runoff.views.names import without_folders
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding

# Text in an SVG shrinks with it, so a phone gets a drawing of its own.
_WIDTHS: Final = {"wide": WIDTH - 20, "narrow": 270}
_MOST_MODELS_NAMED: Final = 2
_KEYWORD: Final = re.compile(r"`([a-z][a-z0-9_]*)(?:=[^`]*)?`")
# Advice that only the person at the command line can follow.
_ADVICE: Final = re.compile(r"(?<=[.:] )[^.`]*`[^`]*`(?:[^.`]|`[^`]*`|\.(?=\S))*\.(?: |$)")


def page(parts: Parts) -> str:
    subject, replay = parts.subject, parts.replay
    before: list[Section] = []
    after: list[Section | None] = [*judge.sections(parts), recorded.money(parts)]
    if subject and replay:
        if not subject.ran_live:
            before = list(comparing.sections(parts, subject, replay))
        after = [recorded.scores(parts, subject, replay), recorded.money(parts)]
        after += judge.sections(parts)
    elif subject:
        before = list(comparing.of_agreement(parts, subject))
    has_losses = subject and (subject.losses.missed or subject.losses.hopeless)
    reword = partial(_for_a_reader, [*parts.paths, *(check.folder for check in parts.judges)])
    return render(
        "report.html",
        parts=parts,
        title=reword(parts.ledger.origin.name),
        scope=[reword(words) for words in _scope(parts)],
        opening=opening(parts),
        before=before,
        after=[section for section in after if section],
        missed_lede=missed.lede(parts, subject) if subject and has_losses else None,
        cases=missed.cases(parts, subject) if subject else [],
        facts=[(reword(name), reword(value)) for name, value in provenance.facts(parts)],
        reword=reword,
        show=partial(_shown, reword),
    )


def _scope(parts: Parts) -> list[str]:
    """What the page is made from, in a few words each."""
    if parts.judges and not parts.subject:
        return [f"A check of {judge.without_paths(parts.judges[0]).judge}"]
    ledger = parts.ledger
    models = ledger.by_model["model"].drop_nulls().to_list()
    if len(models) > _MOST_MODELS_NAMED:
        models = [counted(len(models), "model")]
    sizes = [counted(ledger.tasks.height, "task"), counted(ledger.totals.call_count, "call")]
    return [ledger.origin.name, *models, *sizes]


def _shown(reword: Callable[[str], str], pieces: Iterable[Block | Figure]) -> Markup:
    written = []
    for piece in pieces:
        if isinstance(piece, Figure):
            table = _shown(reword, [piece.table])
            drawings = _drawn(piece.draw)
            figure = render("figure.html", label=piece.label, drawings=drawings, table=table)
            written.append(Markup(figure))
        elif isinstance(piece, Table):
            rows = [[reword(cell) for cell in row] for row in piece.rows]
            written.append(html([Table(piece.headers, rows, piece.text_columns)]))
        elif isinstance(piece, Finding):
            written.append(html([replace(piece, fix=None)], reword))
        else:
            written.append(html([piece], reword))
    return Markup("\n").join(written)


def _drawn(draw: Callable[..., Spec]) -> dict[str, Markup]:
    return {size: svg(draw(width=width)) for size, width in _WIDTHS.items()}


def _for_a_reader(paths: Sequence[str], said: str) -> str:
    """The page is for sharing, and the folders above a source are the author's own business."""
    for path in sorted(paths, key=len, reverse=True):
        said = said.replace(path, PurePath(path).name or path)
    said = _ADVICE.sub("", without_folders(said))
    return _KEYWORD.sub(lambda found: found[1].replace("_", " "), said).rstrip()
