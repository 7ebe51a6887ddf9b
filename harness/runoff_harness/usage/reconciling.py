"""Match the replies that users' code reports with the requests that Runoff saw on the wire."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from runoff_harness.usage.bounds import Limits
from runoff_harness.usage.request import Request
from runoff_traces.format.vocabulary import Outcome
from runoff_traces.usage.counts import FREE, Usage
from runoff_traces.usage.replies import Reply


class SeenRequest:
    """A request on the wire, with what the code's own report of it adds."""

    def __init__(self, request: Request, usage: Usage, limits: Limits, reply: Reply) -> None:
        self.request, self.usage, self.limits, self.reply = request, usage, limits, reply

    def learn(self, reported: Reply) -> None:
        told = reported.usage
        if reported.requested_model:
            self.limits = replace(self.limits, model=reported.requested_model)
        elif reported.given is not None and told.model:
            self.limits = replace(self.limits, model=told.model)
        if told.cached or (not self.usage.known and any(told.tokens)):
            self.usage = structs.replace(told, model=self.usage.model or told.model)
            self.reply = self.reply if self.reply.id else reported
        terms = ("cost_usd", "service_tier", "processing")
        missing = {name: getattr(told, name) for name in terms if getattr(self.usage, name) is None}
        if not self.usage.cached:
            self.usage = structs.replace(self.usage, **missing)


def reconcile(
    seen: list[SeenRequest], reported: list[Reply], others: Sequence[Usage]
) -> list[Reply]:
    """Give each request the code's report of it. Returns the reports that are of other requests."""
    free = [each for each in seen if not each.request.rejected]
    left = [reply for reply in reported if reply.given is not FREE and not reply.shared]
    # The surest evidence comes first, as clients and gateways rewrite ids and counts.
    for is_same in (_same_id, _same_counts, _both_cached, _fills_in):
        for reply in list(left):
            if match := next((each for each in reversed(free) if is_same(each, reply)), None):
                match.learn(reply)
                free.remove(match)
                left.remove(reply)
    other_counts = [usage.tokens for usage in others]
    left = [reply for reply in left if reply.usage.tokens not in other_counts]
    answered = [each for each in free if each.request.outcome is Outcome.SUCCESS]
    if not answered:
        return [reply for reply in left if reply.usage != FREE]
    # What is left is a sum of those requests, as an agent reports it, or a client's own estimate.
    # Only a reply from another model, or output beyond theirs, is of a request that was not seen.
    models = {name for each in answered for name in (each.usage.model, each.limits.model) if name}
    apart = [reply for reply in left if _is_of_another(reply.usage.model, models)]
    sums = [reply.usage for reply in left if reply not in apart]
    seen_usage = [each.usage for each in answered] + list(others)
    beyond = [
        sum(u.tokens[side] for u in sums) - sum(u.tokens[side] for u in seen_usage)
        for side in (0, 1)
    ]
    if min(beyond) > 0 and not any(usage.cached for usage in seen_usage):
        apart.append(Reply.of(Usage(beyond[0], beyond[1], model=sums[0].model)))
    return apart


def _same_id(seen: SeenRequest, reply: Reply) -> bool:
    return reply.id is not None and reply.id == seen.reply.id


def _same_counts(seen: SeenRequest, reply: Reply) -> bool:
    return seen.usage.known and reply.usage.tokens == seen.usage.tokens


def _both_cached(seen: SeenRequest, reply: Reply) -> bool:
    return seen.usage.cached and reply.usage.summed == 1


def _fills_in(seen: SeenRequest, reply: Reply) -> bool:
    """A reply that arrived without usage that we could read, or terms that come without counts."""
    if reply.usage.summed > 1 or seen.request.status is None or seen.request.status >= 300:
        return False
    return not (seen.usage.known and any(reply.usage.tokens))


def _is_of_another(model: str | None, seen: set[str]) -> bool:
    if not (model and seen):
        return False
    name = model.rpartition("/")[2]
    return not any(name in other or other.rpartition("/")[2] in name for other in seen)
