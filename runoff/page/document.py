"""The whole page: no script, nothing to load, no flag and no local path."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Final

from markupsafe import Markup

from runoff.charts.style import WIDTH
from runoff.charts.vega_lite import Spec
from runoff.page import comparing, judge, missed, provenance, recorded, tries
from runoff.page.markup import render, svg
from runoff.page.opening import of_decision, opening
from runoff.page.parts import Figure, Parts, Piece, Section
from runoff.page.private import Private
from runoff.render.html import html
from runoff.views.model import Items, Table
from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, warning

# Text in an SVG shrinks with it, so a phone gets a drawing of its own.
_WIDTHS: Final = {"wide": WIDTH - 20, "narrow": 270}
_MOST_MODELS_NAMED: Final = 2


def page(parts: Parts) -> str:
    private, top = Private(parts), opening(parts)
    if parts.no_decision and (parts.subject or not parts.judges):
        top = replace(top, findings=[_why_no_decision(parts), *top.findings])
    return render(
        "report.html",
        parts=parts,
        title=private.without_folders(parts.ledger.origin.name),
        scope=[private.without_folders(words) for words in _scope(parts)],
        opening=top,
        sections=[section for section in _sections(parts, private) if section],
        facts=list(provenance.facts(parts, private)),
        short=private.with_short_models,
        show=partial(_shown, private),
    )


def _sections(parts: Parts, private: Private) -> Iterator[Section | None]:
    subject, replay, decision = parts.subject, parts.replay, parts.decision
    if not (subject and replay):
        yield from (*judge.sections(parts), recorded.steps(parts), recorded.money(parts))
        return
    if parts.tries:
        yield from (*tries.sections(parts, parts.tries), recorded.steps(parts))
    if parts.tries and decision:
        choice = of_decision(parts, decision, subject)
        pieces: list[Piece] = [f"{choice.headline} {choice.standing}", *choice.blocks]
        pieces += [one for one in decision.findings if one not in parts.tries.replay.findings]
        yield Section("decision", "What to run", "replayed", parts.has_invented_costs, pieces)
    if not subject.ran_live:
        yield from comparing.sections(parts, subject, replay)
    yield from (missed.section(parts, subject, private), recorded.scores(parts, subject, replay))
    if not parts.tries:
        yield recorded.steps(parts)
    yield from (recorded.money(parts), *judge.sections(parts))


def _why_no_decision(parts: Parts) -> Finding:
    """The usual refusals are mostly advice, which only the person at the command line can take."""
    why = parts.no_decision
    if parts.ledger.origin.not_replayable:
        why = "The source does not say which calls are answers to the same task."
    elif parts.is_bare:
        why = "The source has no labels, and no answers or scores to pick by."
    return warning("no_decision", f"No decision. {why}")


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


def _shown(private: Private, pieces: Iterable[Piece]) -> Markup:
    return Markup("\n").join(_piece(private, piece) for piece in pieces)


def _piece(private: Private, piece: Piece) -> Markup:
    short = private.with_short_models
    match piece:
        case Markup():
            return piece
        case Figure(label, draw, table):
            values = {"label": label, "drawings": _drawn(draw), "table": _piece(private, table)}
            return Markup(render("figure.html", **values))
        case Table(rows=rows):
            return html([replace(piece, rows=[list(map(short, row)) for row in rows])])
        case Items(lines):
            return html([Items(map(short, lines))])
        case Finding():  # Its fix is for the person at the command line.
            return html(
                [Finding(piece.code, piece.severity, piece.message)], private.without_folders
            )
    return html([piece], short)


def _drawn(draw: Callable[..., Spec]) -> dict[str, Markup]:
    return {size: svg(draw(width=width)) for size, width in _WIDTHS.items()}
