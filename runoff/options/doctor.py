"""The options of `doctor`."""

from typing import Annotated

from runoff.options.declare import Flag
from runoff.options.endpoint import HeaderOptions, KeyOptions


class DoctorOptions(KeyOptions, HeaderOptions, total=False):
    timeout: Annotated[
        float, Flag("How many seconds to wait for each request.", "SECONDS", float, default=120)
    ]
