"""A judge that calls no model, and goes by the words and numbers that an answer shares."""

import re
from typing import Final

from runoff_harness.usage.handle import AttemptHandle
from runoff_judging.cases import Case, Slot, Verdict
from runoff_judging.judges import Judge
from runoff_judging.padding import words

_NUMBER: Final = re.compile(r"\d+(?:[.,]\d+)*")
_SUPPORTED_SHARE: Final = 0.6


def keyword_judge(*, numbers: bool = True) -> Judge:
    """A judge that calls no model, for trying the tools offline. Reports name it as such.

    It passes an answer most of whose words are in the context, and, with `numbers`, all of whose
    numbers are. Of a pair it names the better supported.

    Args:
        numbers: Whether a number that the context lacks fails an answer.
    """

    def judge(case: Case, call: AttemptHandle) -> Verdict:
        call.no_model()
        if numbers and (invented := _invented_numbers(case, case.answer)):
            return Verdict(False, f"The context does not have {', '.join(invented)}.")
        share = _supported_share(case, case.answer)
        return Verdict(share >= _SUPPORTED_SHARE, f"The context has {share:.0%} of its words.")

    def merit(case: Case, answer: str) -> tuple[bool, float]:
        invents = numbers and _invented_numbers(case, answer)
        return not invents, _supported_share(case, answer)

    def compare(case: Case, a: str, b: str, call: AttemptHandle) -> Slot:
        call.no_model()
        first, second = merit(case, a), merit(case, b)
        if first == second:
            return "tie"
        return "A" if first > second else "B"

    return Judge(
        name=f"keyword judge ({'words and numbers' if numbers else 'words only'})",
        kind="keyword",
        judge=judge,
        compare=compare,
        provenance={"keyword_judge": {"numbers": numbers}},
    ).owning_its_functions()


def _invented_numbers(case: Case, answer: str) -> list[str]:
    return sorted(set(_NUMBER.findall(answer)) - set(_NUMBER.findall(_source(case))))


def _supported_share(case: Case, answer: str) -> float:
    used = words(answer)
    if not used:  # An answer such as "42" has no word to hold against it, and an empty one fails.
        return 1.0 if answer else 0.0
    return len(used & words(_source(case))) / len(used)


def _source(case: Case) -> str:
    return f"{case.question}\n{case.context or ''}"
