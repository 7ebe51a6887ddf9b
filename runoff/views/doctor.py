"""What `runoff doctor` prints."""

from collections.abc import Iterator

from runoff.views.model import Block, Headline, Table, view
from runoff_harness.endpoint.doctor import Checkup

_ANSWERS = {True: "yes", False: "no", None: "unknown"}
_CHOICES = {
    True: "It can do `choices`, so candidates that start together can pay for their prompt once.",
    False: "Do not use `choices` with it.",
    None: "These requests could not tell whether it can do `choices`.",
}


@view.register
def checkup_view(checkup: Checkup) -> Iterator[Block]:
    if checkup.checks["usage"].ok:
        yield Headline(f"{checkup.model} reports its usage, so its calls can be costed.")
    else:
        yield Headline(f"{checkup.model} does not report its usage, so its calls cannot be costed.")
    rows = [
        (name.replace("_", " "), _ANSWERS[finding.ok], finding.detail)
        for name, finding in checkup.checks.items()
    ]
    yield Table(("check", "works", "found"), rows, text_columns=3)
    yield _CHOICES[checkup.checks["several_choices"].ok]
    known = checkup.requests - checkup.unknown_usage_requests
    yield (
        f"{known} of {checkup.requests} requests reported usage: {checkup.input_tokens:,} input "
        f"and {checkup.output_tokens:,} output tokens."
    )
