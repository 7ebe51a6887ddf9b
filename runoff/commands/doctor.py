"""`runoff doctor`."""

from typing import Annotated

from typer import Option

import runoff
from runoff.commands.results import Saving, emit, protect_inputs
from runoff.options.doctor import DoctorOptions


def doctor(
    *,
    base_url: Annotated[str, Option(metavar="URL", help="An OpenAI-compatible endpoint.")],
    model: Annotated[str, Option(metavar="M", help="The model to ask there.")],
    options: DoctorOptions,
    saving: Saving,
) -> None:
    """Check what an endpoint really reports, with six small requests.

    \b
    Example:
      runoff doctor --base-url http://127.0.0.1:8080/v1 --model my-model
    """
    from runoff.views.doctor import checkup_view

    protect_inputs(saving, {})
    checkup = runoff.doctor(base_url, model, **options)
    emit(checkup, saving, checkup_view(checkup))
