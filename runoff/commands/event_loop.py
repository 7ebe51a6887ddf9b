"""Run a command's asynchronous work to its end, or until it is interrupted."""

import sys
from collections.abc import Awaitable, Callable
from typing import Annotated, Final, Literal, TypeVar

import typer

T = TypeVar("T")
Backend = Annotated[Literal["asyncio", "trio"], typer.Option(help="The event loop.")]

_INTERRUPTED: Final = 130


def on_loop(work: Callable[[], Awaitable[T]], backend: str = "asyncio", to_go_on: str = "") -> T:
    """Whatever users' code prints goes to stderr, as stdout is for the result."""
    import anyio

    from runoff_traces.base.process import (
        interrupted_once,
        printing_to,
        sigterm_as_interrupt,
        tuned_for_calls,
    )

    async def guarded() -> T:
        take_over_ctrl_c()
        return await work()

    safely = {"restrict_keyboard_interrupt_to_checkpoints": True} if backend == "trio" else {}
    with (
        tuned_for_calls(),
        interrupted_once() as take_over_ctrl_c,
        sigterm_as_interrupt(),
        printing_to(sys.stderr),
    ):
        try:
            return anyio.run(guarded, backend=backend, backend_options=safely)
        except KeyboardInterrupt:
            print(f"runoff: interrupted. {to_go_on}".rstrip(), file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None
