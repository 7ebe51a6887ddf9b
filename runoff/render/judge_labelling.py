"""Blind labelling: a case in full, a key, and nothing of what any judge thought."""

import sys
from contextlib import suppress

from runoff.render.terminal import say
from runoff_judging.cases import Case
from runoff_judging.labelling import Session
from runoff_traces.base.errors import InputError, counted

_KEYS = {
    spelling: word for word in ("pass", "fail", "skip", "quit") for spelling in (word, word[0])
}


def label_in_terminal(session: Session) -> None:
    """Raises InputError without a terminal."""
    if next(session.pending(), None) and not (sys.stdin and sys.stdin.isatty()):
        raise InputError(
            "Labelling needs a terminal, and the input is not one. Nothing was changed."
        )
    with suppress(ImportError):  # Windows has none.
        # It gives input() line editing, and the Ctrl-C that Polars' signal handler would hold back.
        import readline  # noqa: F401
    try:
        for case in session.pending():
            _present(case, len(session.labels) + 1, session.size)
            while not (key := _KEYS.get(_ask("[p]ass, [f]ail, [s]kip or [q]uit? ").lower())):
                say("Type p, f, s or q, and then Enter.")
            if key == "quit":
                break
            if key != "skip":
                session.save(case, key == "pass", _ask("Why? ") if key == "fail" else "")
    except (EOFError, KeyboardInterrupt):
        say()
    _summarise(session)


def _present(case: Case, number: int, size: int) -> None:
    say()
    say(f" Case {number} of {size} ".center(78, "="), "cyan")
    parts = {"Context": case.context, "Question": case.question, "Answer": case.answer}
    for title, text in parts.items():
        if text is not None:
            say(title, "bold")
            say(text.replace("\r\n", "\n") or "(empty)")
            say()


def _ask(prompt: str) -> str:
    # Erasing half of a multi-byte character leaves bytes that JSON cannot hold.
    return input(prompt).encode(errors="replace").decode().strip()


def _summarise(session: Session) -> None:
    done, population = len(session.labels), len(session.subjects)
    fails = sum(label.human == "fail" for label in session.labels.values())
    say()
    say(f"{counted(done, 'label')} in {session.path}: {done - fails} pass, {fails} fail.", "bold")
    if done < session.size:
        say(f"{session.size - done} to go. Run the same command to carry on.")
    elif done < population:
        say(f"That is a sample of {population:,} cases. Give a larger -n, or --all, for more.")
