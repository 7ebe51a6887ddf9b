"""Requests joined into trials: a first request, its retries, and the turns that continue it."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

import msgspec

from runoff_traces.format.exchanges import Exchange, Message
from runoff_traces.format.structure import Turn
from runoff_traces.traffic.replies import without_thinking


@dataclass(eq=False, slots=True)
class Trial:
    """One line of work by a model. It turns out to be a candidate, a verification or neither."""

    first: Exchange
    last: Exchange
    turns: list[Turn]
    reply: Message | None = None  # The last one. None if the last request failed.
    is_further_choice: bool = False
    tools_run: tuple[str, ...] = ()  # Those that it called, and then went on from.
    branches: bool = False  # One of its replies was continued more than once.
    version: int = field(default=0, repr=False)  # Counts its changes, to expire what awaited it.

    def add(self, exchange: Exchange, *, is_retry: bool) -> None:
        if self.reply:
            self.tools_run += tuple(call.name for call in self.reply.tool_calls)
        self.turns.append(Turn(exchange.id, self.turns[-1].attempt + 1 if is_retry else 1))
        self.last, self.reply = exchange, None
        self.version += 1


def trials_of(
    exchanges: Sequence[Exchange], topics: Mapping[str, Hashable], *, knows_tasks: bool
) -> tuple[list[Trial], list[str]]:
    """The trials in the order in which they began, and the requests that may be turns or not.

    `exchanges` are in the order in which they began. A request with a topic, by its id, continues
    only a trial that began with the same one.
    """
    joiner = _Joiner(exchanges, topics, set())
    if knows_tasks or not joiner.overused:
        return joiner.trials, []
    # An example in a few-shot prompt can equal a real request and its reply. It gives itself away
    # by being continued more often, or sooner, than that reply was given.
    joiner = _Joiner(exchanges, topics, joiner.overused)
    return joiner.trials, joiner.taken_as_examples


class _Waiting:
    """Trials that a later request may take up, under keys. The one that ended first goes first."""

    def __init__(self) -> None:
        self._heaps: dict[Hashable, list[tuple[int, int, int, Trial]]] = defaultdict(list)
        self._order = count()

    def add(self, key: Hashable, trial: Trial) -> None:
        entry = trial.last.end_ns, next(self._order), trial.version, trial
        heapq.heappush(self._heaps[key], entry)

    def find(self, key: Hashable, now_ns: int) -> Trial | None:
        heap = self._heaps.get(key, [])
        while heap and heap[0][2] != heap[0][3].version:
            heapq.heappop(heap)
        return heap[0][3] if heap and heap[0][0] <= now_ns else None


class _Joiner:
    """A *state* is a hash of a conversation up to some message."""

    def __init__(
        self, exchanges: Sequence[Exchange], topics: Mapping[str, Hashable], examples: set[int]
    ) -> None:
        self.trials: list[Trial] = []
        self.overused: set[int] = set()
        self.taken_as_examples: list[str] = []
        self._topics, self._examples = topics, examples
        self._waiting = _Waiting()
        self._reached: dict[int, Trial] = {}  # The latest trial to have been in each state.
        self._early: set[int] = set()  # States that were continued before any reply led there.
        self._issued = Counter(
            call.id for one in exchanges for reply in one.replies for call in reply.tool_calls
        )
        for exchange in exchanges:
            self._place(exchange)
        self.overused |= self._early.intersection(self._reached)

    def _place(self, exchange: Exchange) -> None:
        states = list(_states(exchange))
        same_request = states[-1], exchange.tools, exchange.seed, _arm(exchange)
        if trial := self._waiting.find(same_request, exchange.start_ns):
            trial.add(exchange, is_retry=True)
        elif trial := self._continued(exchange, states):
            trial.add(exchange, is_retry=False)
        else:
            trial = Trial(exchange, exchange, [Turn(exchange.id)])
            self.trials.append(trial)
        if not exchange.replies:
            self._waiting.add(same_request, trial)
        for choice, reply in enumerate(exchange.replies):
            if choice:
                trial.branches |= trial.first.messages != exchange.messages
                trial = Trial(trial.first, exchange, [Turn(exchange.id)], is_further_choice=True)
                self.trials.append(trial)
            trial.reply = reply
            self._await_turn(trial, reply, hash((states[-1], _meaning(reply))))

    def _await_turn(self, trial: Trial, reply: Message, state: int) -> None:
        self._reached[state] = trial
        for key in _keys(state, reply, trial.last):
            self._waiting.add(key, trial)
        if trial.last.reply_id:
            self._waiting.add(("reply", trial.last.reply_id), trial)
        for call in reply.tool_calls[:1]:
            if call.id and self._issued[call.id] == 1:
                self._waiting.add(("call", call.id), trial)

    def _continued(self, exchange: Exchange, states: list[int]) -> Trial | None:
        """The trial that this request is the next turn of."""
        messages, now_ns = exchange.messages, exchange.start_ns
        if exchange.previous_id:
            return self._waiting.find(("reply", exchange.previous_id), now_ns)
        answered = [at for at, message in enumerate(messages) if message.role == "assistant"]
        # An agent that shortens its history still returns the id of its last tool call.
        for call in messages[answered[-1]].tool_calls[:1] if answered else ():
            if trial := self._waiting.find(("call", call.id), now_ns):
                return trial
        for at in reversed(answered):
            state, is_asked_by_user = states[at + 1], messages[-1].role == "user"
            if state in self._examples and is_asked_by_user:
                self.taken_as_examples.append(exchange.id)
                return None
            if state not in self._reached:
                self._early.add(state)
                continue
            if not self._is_on_topic(exchange, self._reached[state]):
                return None
            for key in _keys(state, messages[at], exchange):
                if trial := self._waiting.find(key, now_ns):
                    return trial
            self.overused.add(state)
            self._reached[state].branches = True
            return self._reached[state]
        return None

    def _is_on_topic(self, exchange: Exchange, trial: Trial) -> bool:
        topic = self._topics.get(exchange.id)
        return topic is None or topic == self._topics.get(trial.first.id)


def state_of(exchange: Exchange) -> int:
    """Equal for requests with the same messages."""
    *_, last = _states(exchange)
    return last


def _states(exchange: Exchange) -> Iterator[int]:
    """The state before the first message, and then after each."""
    state = hash(exchange.previous_id)
    yield state
    for message in exchange.messages:
        state = hash((state, _meaning(message)))
        yield state


def _keys(state: int, reply: Message, exchange: Exchange) -> tuple[Hashable, ...]:
    """How a reply and its next turn find each other, the surest way first."""
    call_ids = tuple(call.id for call in reply.tool_calls)
    return (state, call_ids, _arm(exchange)), state


def _arm(exchange: Exchange) -> Hashable:
    return exchange.model, frozenset(exchange.settings.items())


def _meaning(message: Message) -> Hashable:
    """What stays the same when a client sends a reply back: not its thinking, nor its spacing."""
    if message.tool_calls:
        return tuple((call.name, _sorted_json(call.arguments)) for call in message.tool_calls)
    if message.role == "assistant":
        return message.role, without_thinking(message.text)
    return message.role, message.text


def _sorted_json(text: str) -> Hashable:
    try:
        return msgspec.json.encode(msgspec.json.decode(text or "{}"), order="sorted")
    except (msgspec.DecodeError, ValueError, RecursionError):
        return text
