"""The options of `answer`."""

from runoff.options.calling import AttemptOptions, FrozenPriceOptions, LimitOptions


class RequestOptions(LimitOptions, AttemptOptions, FrozenPriceOptions):
    pass
