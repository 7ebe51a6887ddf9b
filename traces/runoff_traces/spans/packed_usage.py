"""The usage objects that Langfuse, MLflow and Logfire pack into a single attribute."""

from typing import Any, Final

import msgspec

from runoff_traces.format.otlp_json import Value
from runoff_traces.format.spellings import LANGFUSE_USAGE, MLFLOW_USAGE, RAW_USAGE
from runoff_traces.format.vocabulary import REQUEST_MODEL
from runoff_traces.spans.columns import COLUMNS
from runoff_traces.usage.events import reported_usage
from runoff_traces.usage.replies import Reply
from runoff_traces.usage.rows import Row, call_rows

_MLFLOW_REPLY: Final = "mlflow.spanOutputs"
_MLFLOW_CLIENT: Final = ("mlflow.message.format", "mlflow.llm.provider", "mlflow.llm.model")
_PACKED: Final = (LANGFUSE_USAGE, MLFLOW_USAGE, RAW_USAGE)  # The last is the surest.
PACKED_KEYS: Final = (*_PACKED, _MLFLOW_REPLY, *_MLFLOW_CLIENT)

Cells = dict[str, list[Any]]  # The values of each attribute, by span.


def unpack(cells: Cells) -> set[str]:
    """Spell each packed object out in our own attributes. Returns the keys that held no usage."""
    unread = set()
    for key in filter(cells.__contains__, _PACKED):
        for row, packed in enumerate(cells[key]):
            if packed is None:
                continue
            usage = _plain(packed)
            if not isinstance(usage, dict):
                unread.add(key)
                continue
            reply = Reply.whole({"usage": usage})
            if not reply.figures:
                unread.update(f"{key}.{name}" for name, value in usage.items() if value)
                continue
            may_lack_cached = None
            if key == MLFLOW_USAGE and (whole := _mlflows_reply(cells, row)):
                reply = whole
            elif key == MLFLOW_USAGE:  # Its input is meant to include the cached tokens.
                figures = reply.figures
                figures.setdefault("total", figures.get("input", 0) + figures.get("output", 0))
                may_lack_cached = _may_be_anthropics_own(cells, row, reply) or None
            columns = _columns(reply, _text(cells, row, REQUEST_MODEL))
            for column, value in (columns | {"may_lack_cached": may_lack_cached}).items():
                if value is not None and (attribute := COLUMNS[column][0]):
                    if attribute not in cells:
                        cells[attribute] = [None] * len(cells[key])
                    cells[attribute][row] = value
    return unread


def _columns(reply: Reply, requested: str | None) -> Row:
    own, *side_calls = call_rows(reply, requested)
    return own | {
        "model": reply.fallback_model,
        "total_tokens": sum(reply.usage.tokens),
        "side_calls": msgspec.json.encode(side_calls).decode() if side_calls else None,
    }


def _mlflows_reply(cells: Cells, row: int) -> Reply | None:
    """The provider's own reply, which says more than MLflow's summary of it."""
    body = _plain(cells[_MLFLOW_REPLY][row]) if _MLFLOW_REPLY in cells else None
    if isinstance(body, dict) and reported_usage(body) and (reply := Reply.whole(body)).figures:
        return reply
    return None


def _may_be_anthropics_own(cells: Cells, row: int, summary: Reply) -> bool:
    """Whether MLflow may have copied an input count that leaves the cached tokens out."""
    client = (_text(cells, row, *_MLFLOW_CLIENT) or "").lower()
    if "cache_write_1h_tokens" in summary.figures:  # Only the versions that add them count these.
        return False
    is_as_given = summary.usage.input_tokens == summary.figures.get("input")
    return is_as_given and ("anthropic" in client or "claude" in client)


def _text(cells: Cells, row: int, *keys: str) -> str | None:
    values = (cells[key][row] for key in keys if key in cells)
    return next((value for value in values if value and isinstance(value, str)), None)


def _plain(packed: object) -> object:
    if isinstance(packed, Value):
        return packed.plain()
    try:
        return msgspec.json.decode(packed) if isinstance(packed, str) else packed
    except (msgspec.DecodeError, RecursionError):
        return None
