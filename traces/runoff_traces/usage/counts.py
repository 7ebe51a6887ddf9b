"""What one request to a model used."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from operator import attrgetter
from typing import Any, Final

import msgspec

from runoff_traces.base.errors import InputError
from runoff_traces.format.vocabulary import MAX_TOKENS

_COUNTS: Final = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "reasoning_tokens",
)
_counts_of: Final = attrgetter(*_COUNTS)


class Usage(msgspec.Struct, frozen=True):
    """The counts and terms that decide a request's price. None is unknown, which is not zero.

    Input includes cached tokens, and output includes reasoning tokens. Raises InputError for a
    count that is not a whole number in range, or that exceeds its whole.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    model: str | None = None
    partial: bool = False  # The counts are a lower bound, as from a stream that was cut.
    surcharged: bool = False  # It has a charge that no unit names, so its price is a lower bound.
    units: Mapping[str, int] = {}  # Whatever has a rate of its own, by genai-prices' names.
    other_counts: Mapping[str, int] = {}  # Those that Runoff does not know, by their own names.
    service_tier: str | None = None
    speed: str | None = None
    processing: str | None = None
    cost_usd: Decimal | None = None  # As the provider stated it.
    cached: bool = False  # A cache answered, so no model was asked.
    summed: int = 1  # The counts are the sum of this many requests.
    most_input_tokens: int | None = None  # Of any one request, where the counts do not say.

    def __post_init__(self) -> None:
        for given in _counts_of(self):
            if not (given is None or (type(given) is int and 0 <= given <= MAX_TOKENS)):
                self._convert_counts()
        cached = (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)
        if self.input_tokens is not None and cached > self.input_tokens:
            raise InputError("call.usage(): input_tokens must include the cached tokens.")
        if self.output_tokens is not None and (self.reasoning_tokens or 0) > self.output_tokens:
            raise InputError("call.usage(): output_tokens must include the reasoning tokens.")

    def _convert_counts(self) -> None:
        """A NumPy integer would reach a span as text."""
        for name, given in zip(_COUNTS, _counts_of(self), strict=True):
            count = as_count(given)
            if count is None and given is not None:
                raise InputError(
                    f"call.usage(): {name} is {given!r:.40}, "
                    f"and must be a whole number from 0 to {MAX_TOKENS:,}."
                )
            msgspec.structs.force_setattr(self, name, count)

    @property
    def known(self) -> bool:
        return not (self.partial or self.input_tokens is None or self.output_tokens is None)

    @property
    def may_be_free(self) -> bool:
        """It wrote nothing, and its input, of `most_input_tokens`, may not have been billed."""
        return self.input_tokens is None and self.most_input_tokens is not None

    @property
    def other_counts_text(self) -> str | None:
        """Those counts as a span and the table of calls hold them."""
        return msgspec.json.encode(self.other_counts).decode() if self.other_counts else None

    @property
    def has_terms(self) -> bool:
        """Whether there is more to say of it than its counts and its model."""
        return msgspec.structs.astuple(self)[_TERMS] != _NO_TERMS

    @property
    def tokens(self) -> tuple[int, int]:
        """The input and output tokens that are known to have been used."""
        return self.input_tokens or 0, self.output_tokens or 0


UNKNOWN: Final = Usage()
FREE: Final = Usage(0, 0)
_TERMS: Final = slice(Usage.__struct_fields__.index("partial"), None)
_NO_TERMS: Final = msgspec.structs.astuple(UNKNOWN)[_TERMS]


def as_count(value: Any) -> int | None:
    """The value as a number of tokens, or None if it cannot be one."""
    numeric = type(value) is int or (isinstance(value, Real) and not isinstance(value, bool))
    if numeric and 0 <= value <= MAX_TOKENS and value == int(value):
        return int(value)
    return None


def as_dollars(value: object) -> Decimal | None:
    """The value as an amount of money, or None if it cannot be one."""
    if value is None or isinstance(value, bool):
        return None
    try:
        amount = Decimal(str(value))
    except ArithmeticError:
        return None
    if not amount.is_finite() or not 0 <= amount < 10**9:
        return None
    # A provider that works in floats states noise past the twelfth decimal.
    return round(amount, 12).normalize()
