"""The distinct first requests of trials, and the question that each one quotes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from runoff_traces.format.exchanges import Exchange, Message
from runoff_traces.tables.mapping import KnownTask
from runoff_traces.traffic.quoting import Quote, outermost, quotes, spaced
from runoff_traces.traffic.trials import Trial, state_of


@dataclass(eq=False, slots=True)
class Prompt:
    """The trials that began with the same messages and tools, in order."""

    first: Exchange
    is_for_verifier: bool  # It went to a model that the user named as one.
    text: str  # All of its messages, spaced.
    trials: list[Trial] = field(default_factory=list)
    task: Hashable | None = None  # A known task's number, or else the Prompt that it quotes.
    question: Quote | None = None  # Where it quotes that task.
    quotes_several: bool = False


def prompts_of(trials: Iterable[Trial], verifying: set[str | None]) -> list[Prompt]:
    prompts: dict[Hashable, Prompt] = {}
    for trial in trials:
        first, is_for_verifier = trial.first, trial.first.model in verifying
        key = state_of(first), first.tools, is_for_verifier
        if key not in prompts:
            prompts[key] = Prompt(first, is_for_verifier, _whole_text(first))
        prompts[key].trials.append(trial)
    return list(prompts.values())


def _whole_text(exchange: Exchange) -> str:
    return spaced("\n".join(message.text for message in exchange.messages))


def last_asked(exchange: Exchange) -> str:
    asked = [message.text for message in exchange.messages if message.role == "user"]
    return asked[-1] if asked else ""


class TaskIndex:
    """Finds the known task whose input a text quotes."""

    def __init__(self, tasks: Sequence[KnownTask]) -> None:
        self._tasks = tasks
        self._by_input: dict[str, list[int]] = defaultdict(list)
        for number, task in enumerate(tasks):
            self._by_input[spaced(task.question)].append(number)

    def topics(self, exchanges: Sequence[Exchange]) -> dict[str, Hashable]:
        """The input that each request's last message quotes, if it is a user's and quotes one."""
        asking = [one for one in exchanges if one.messages and one.messages[-1].role == "user"]
        texts = list({one.messages[-1].text for one in asking})
        found = quotes([spaced(text) for text in texts], self._by_input)
        last = {
            text: outermost(own)[-1].text for text, own in zip(texts, found, strict=True) if own
        }
        return {one.id: last[text] for one in asking if (text := one.messages[-1].text) in last}

    def quoted_in(self, conversations: Iterable[tuple[Message, ...]]) -> list[int | None]:
        """The number of the task that each conversation quotes."""
        asked = (Exchange(id="", start_ns=0, end_ns=0, messages=one) for one in conversations)
        prompts = [Prompt(first, False, _whole_text(first)) for first in asked]
        self.match(prompts)
        return [prompt.task if isinstance(prompt.task, int) else None for prompt in prompts]

    def match(self, prompts: Sequence[Prompt]) -> None:
        """Give each prompt its task. Of several inputs, the others are taken for examples."""
        found = [outermost(own) for own in quotes([one.text for one in prompts], self._by_input)]
        prompts_quoting = Counter(text for own in found for text in {quote.text for quote in own})
        with_several = sum(len(own) > 1 for own in found)
        for prompt, own in zip(prompts, found, strict=True):
            if len(own) > 1:
                asked_at = len(prompt.text) - len(spaced(last_asked(prompt.first)))
                own = [quote for quote in own if quote.start >= asked_at] or own
                own = _without_fixed_examples(own, prompts_quoting, with_several)
            if own:
                prompt.quotes_several = len({quote.text for quote in own}) > 1
                prompt.task = self._told_apart(self._by_input[own[-1].text], prompt.text)
                prompt.question = own[-1]

    def _told_apart(self, numbers: list[int], text: str) -> int | None:
        """Of tasks with one input, that whose other texts, such as its options, are quoted."""
        if len(numbers) == 1:
            return numbers[0]
        quoted = {
            number: sum(len(one) for one in self._tasks[number].details if spaced(one) in text)
            for number in numbers
        }
        most = max(quoted.values())
        best = [number for number in numbers if quoted[number] == most]
        if len({self._tasks[number].references for number in best}) == 1:
            return best[0]
        return None


def _without_fixed_examples(own: list[Quote], quoting: Counter[str], prompts: int) -> list[Quote]:
    """A fixed example is in every prompt. Its own task's prompt has it twice."""
    times = Counter(quote.text for quote in own)
    return [one for one in own if quoting[one.text] < prompts or times[one.text] > 1] or own
