"""What a backend makes of the spans that a receiver was sent."""

import json
from dataclasses import dataclass

from tests.exporters.test_send import tags


@dataclass(frozen=True)
class Shown:
    name: str
    scope: str
    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    tags: dict

    @property
    def input_tokens(self):
        """By each of the conventions that backends count."""
        packed = json.loads(self.tags.get("langfuse.observation.usage_details", "{}"))
        counts = (
            self.tags.get("gen_ai.usage.input_tokens"),
            self.tags.get("llm.token_count.prompt"),
            packed.get("prompt_tokens") or packed.get("input"),
        )
        return next(filter(None, counts), 0)


def shown(receiver):
    return [
        Shown(span.name, group.scope.name, span.trace_id, span.span_id, span.parent_span_id, found)
        for request in receiver.requests
        for resource in request.resource_spans
        for group in resource.scope_spans
        for span in group.spans
        if (found := tags(span)).get("logfire.span_type") != "pending_span"
    ]


def ancestors(span, spans):
    """Their names, nearest first."""
    by_id = {(each.trace_id, each.span_id): each for each in spans}
    names = []
    while span.parent_id:
        span = by_id[span.trace_id, span.parent_id]
        names.append(span.name)
    return names
