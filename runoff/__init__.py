"""Record best-of-N LLM runs once, then see what every policy would answer, cost and take.

The public names are listed in `__init__.pyi`. Each loads on first use, so that recording never
pays for importing the analysis libraries.
"""

import lazy_loader

from runoff_traces.base.documents import Result as _Result

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _notebook_view(result: _Result) -> str | None:
    from runoff.page.notebook import view

    return view(result)


_Result.notebook_view = _notebook_view
