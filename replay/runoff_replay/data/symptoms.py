"""The signs that candidates or labels are not what they claim to be, judged from a few counts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from runoff_traces.base.errors import counted
from runoff_traces.base.findings import Finding, blocking, warning
from runoff_traces.format.vocabulary import FinishReason

NEARLY_ALL: Final = 0.9
_MANY: Final = 0.1  # The share of lost candidates past which they are worth a warning.
_MOST: Final = 0.5
_ENOUGH_TASKS: Final = 5  # With fewer, a pattern that holds in every task may be chance.
_ENOUGH_CANDIDATES: Final = 20


@dataclass(slots=True)
class Counts:
    """Counts over some tasks. A pool is the answered candidates of one arm of a task."""

    candidates: int = 0  # Whose generation ended, well or badly, without being cancelled.
    failed: int = 0
    cut_off: Counter[FinishReason] = field(default_factory=Counter)
    unanswered: int = 0  # Ended in the normal way, and no answer was found in the output.
    empty: int = 0  # Those of them that are known to hold nothing but thinking, or nothing.
    labelled: int = 0
    unlabelled: int = 0
    correct: int = 0
    pools: int = 0  # Only those with at least two answers are counted, here and below.
    scattered_pools: int = 0  # No two answers are the same.
    twice_right_pools: int = 0  # Scattered, although at least two of the answers are right.
    unanimous_pools: int = 0  # Every answer is the same.
    copied_pools: int = 0  # Unanimous, and the outputs are known to be the same too.
    varied_pools: int = 0  # Unanimous, and the outputs are known to differ.
    conflicting_pools: int = 0  # One answer is labelled both right and wrong.
    conflicting_examples: list[str] = field(default_factory=list)
    has_arms: bool = False  # A task may have several pools.
    is_open_ended: bool = False  # Its candidates are scored or rated, as programs and essays are.
    grading_advice: str | None = None  # The command that would grade this very source.
    label_copies: list[str] = field(default_factory=list)  # Scores that are the label again.
    verified: set[str] = field(default_factory=set)  # The scores that a verification gave.

    @property
    def answered(self) -> int:
        return self.candidates - self.failed - self.cut_off.total() - self.unanswered


def symptoms(counts: Counts) -> list[Finding]:
    found = [
        _failed(counts),
        _cut_off(counts),
        _unanswered(counts),
        _nothing_right(counts),
        _conflicting(counts),
        _scattered(counts),
        _identical(counts),
    ]
    return [finding for finding in found if finding] + list(_label_copies(counts))


def _failed(counts: Counts) -> Finding | None:
    if counts.failed <= _MANY * counts.candidates:
        return None
    make = blocking if counts.failed > _MOST * counts.candidates else warning
    return make(
        "many_calls_failed",
        f"The generation failed for {_share(counts.failed, counts)}. The figures "
        "describe the service as well as the model.",
        counts.failed,
        fix="`runoff account` lists the errors.",
    )


def _cut_off(counts: Counts) -> Finding | None:
    if not (count := counts.cut_off.total()):
        return None
    causes = {
        FinishReason.LENGTH: "reached the token limit",
        FinishReason.CONTENT_FILTER: "met a content filter",
        FinishReason.ERROR: "ended in an error on the server",
    }
    why = ", and ".join(f"{n:,} {causes[reason]}" for reason, n in counts.cut_off.most_common())
    fix = None
    if counts.cut_off[FinishReason.LENGTH]:
        fix = "Raise the token limit (`max_tokens`), which a model's thinking uses up too."
    make = blocking if count > _MOST * counts.candidates else warning
    said = f"The reply was cut off for {_share(count, counts)}: {why}."
    return make("cut_off", f"{said} Such a reply is paid for, and has no answer.", count, fix=fix)


def _unanswered(counts: Counts) -> Finding | None:
    if counts.unanswered <= _MANY * counts.candidates:
        return None
    make = blocking if counts.unanswered >= NEARLY_ALL * counts.candidates else warning
    said = f"No answer was found in the output of {_share(counts.unanswered, counts)}."
    fix = (
        "Ask in the prompt for the form of answer that `extract` looks for, or choose another "
        f"extractor. {_grade_again(counts)}"
    )
    if counts.empty > _MOST * counts.unanswered:
        fix = "Most are empty, as when thinking uses up every token. Raise `max_tokens`."
    return make("no_answer_found", said, counts.unanswered, fix=fix)


def _nothing_right(counts: Counts) -> Finding | None:
    if counts.correct or not counts.labelled or counts.unlabelled > counts.labelled:
        return None
    return blocking(
        "nothing_right",
        f"Every label is wrong, on {counted(counts.labelled, 'answer')}. The likely cause is that "
        "the answers are not extracted, or are not graded, in the form that the references have.",
        counts.labelled,
        fix=f"Look at a few tasks with `runoff show`. {_grade_again(counts)}",
    )


def _conflicting(counts: Counts) -> Finding | None:
    count, examples = counts.conflicting_pools, counts.conflicting_examples
    if not count:
        return None
    if counts.unanimous_pools >= NEARLY_ALL * counts.pools and count > 0.02 * counts.pools:
        return blocking(
            "gold_answers",
            f"Each task's candidates have one and the same answer, which is labelled both right "
            f"and wrong in {_pools(count, counts)}. The answers look like the reference (the "
            "gold answer), and not like what the model said.",
            count,
            examples,
            fix="Use `map` to name the column with the model's answers, or make them from the "
            "outputs with `runoff grade`.",
        )
    return warning(
        "answer_labelled_both_ways",
        f"In {_pools(count, counts)}, the same answer is labelled both right and wrong, so a vote "
        "may be called right or wrong by which of the candidates came first.",
        count,
        examples,
    )


def _scattered(counts: Counts) -> Finding | None:
    if not counts.pools or counts.scattered_pools < counts.pools:
        return None
    if counts.pools < _ENOUGH_TASKS and not counts.twice_right_pools:
        return None
    never = f"No two answers ever agree, in {_pools(counts.pools, counts)}"
    if counts.is_open_ended:
        said = f"{never}, as with programs or essays. So only a score can choose among them."
        fix = "If the replies do end in a short answer, `runoff grade` can find it for a vote."
        return warning("answers_never_agree", said, counts.pools, fix=fix)
    return blocking(
        "answers_never_agree",
        f"{never}, so a vote is no better than one sample. The answers are probably whole "
        "replies, and not what those conclude.",
        counts.pools,
        fix=_grade_again(counts),
    )


def _identical(counts: Counts) -> Finding | None:
    if counts.pools < _ENOUGH_TASKS or counts.conflicting_pools:
        return None
    fix = "Check that the temperature is above 0, that the seed varies, and that no cache answers."
    pools = _pools(counts.pools, counts)
    if counts.copied_pools >= NEARLY_ALL * counts.pools:
        said = f"The samples are identical in {counts.copied_pools:,} of {pools}"
        return blocking(
            "identical_samples",
            f"{said}, so they show nothing about sampling.",
            counts.copied_pools,
            fix=fix,
        )
    alike = counts.unanimous_pools - counts.varied_pools
    if alike >= NEARLY_ALL * counts.pools:
        said = f"The answers are all the same in {alike:,} of {pools}"
        return warning(
            "identical_samples", f"{said}, so the samples may be copies.", alike, fix=fix
        )
    return None


def _label_copies(counts: Counts) -> Iterator[Finding]:
    if counts.labelled < max(_ENOUGH_CANDIDATES, counts.unlabelled):
        return
    for name in counts.label_copies:
        said = f'The score "{name}" equals the label on every candidate'
        if name in counts.verified:  # A verifier that runs tests or checks a proof can be perfect.
            said += ". Check that its verifier uses nothing that you would lack in production."
            yield warning("score_is_label", said, counts.labelled, [name])
        else:
            said += ", so selecting by it gives pass@n, which needs the right answer."
            fix = "Use `score` to choose one that is made without the reference."
            yield blocking("score_is_label", said, counts.labelled, [name], fix)


def _share(count: int, counts: Counts) -> str:
    return f"{count:,} of {counted(counts.candidates, 'candidate')}"


def _pools(count: int, counts: Counts) -> str:
    if counts.has_arms:
        return f"{counted(count, 'pool')} (one arm on one task)"
    return counted(count, "task")


def _grade_again(counts: Counts) -> str:
    command = counts.grading_advice or "`runoff grade` makes answers and labels from saved outputs."
    return f'{command} Add `extract="number"`, choice, boxed or a regular expression to say how.'
