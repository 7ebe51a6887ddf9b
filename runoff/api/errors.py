"""The errors that the public functions raise, and the findings that their results carry."""

from runoff_traces.base.errors import InputError, RunError, WriteError
from runoff_traces.base.findings import Finding

__all__ = ["Finding", "InputError", "RunError", "WriteError"]
