"""OpenAI-compatible endpoints."""

from typing import Unpack

from anyio.from_thread import start_blocking_portal

from runoff.options.declare import with_options
from runoff.options.doctor import DoctorOptions
from runoff.options.endpoint import headers_of
from runoff_harness.answers.errors import UnusableReply
from runoff_harness.endpoint.client import Endpoint
from runoff_harness.endpoint.completion import Completion
from runoff_harness.endpoint.doctor import Checkup, examine
from runoff_harness.endpoint.refusals import EndpointError

__all__ = ["Checkup", "Completion", "Endpoint", "EndpointError", "UnusableReply", "doctor"]


@with_options
def doctor(
    base_url: str, model: str, *, api_key: str | None = None, **options: Unpack[DoctorOptions]
) -> Checkup:
    """Find out what an endpoint reports, from six small requests.

    Args:
        base_url: An OpenAI-compatible endpoint, such as http://127.0.0.1:8080/v1.
        model: The model to ask there.
        api_key: The endpoint's key itself, in place of `api_key_env`.

    Raises:
        InputError: The endpoint does not answer a plain request.
    """
    variable, headers = options["api_key_env"], headers_of(options)
    endpoint = Endpoint(base_url, model, api_key=api_key, api_key_env=variable, headers=headers)
    with start_blocking_portal() as portal:  # A loop of its own, so that it works in a notebook.
        return portal.call(examine, endpoint, options["timeout"])
