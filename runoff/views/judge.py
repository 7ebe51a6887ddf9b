"""What a judge's tests found, for the terminal and for `judge_report.md`."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Final

from runoff.views.model import Aside, Block, Heading, Headline, Items, NextStep, Table, view
from runoff.views.text import UNDEFINED, count, percent, usd
from runoff_judging.agreement import Agreement, Disagreement
from runoff_judging.correction import Correction, Method
from runoff_judging.gate import Assessment
from runoff_judging.padding import Padding
from runoff_judging.ratings import Ratings
from runoff_judging.report import REPORT_MARKDOWN, Cost, JudgeReport
from runoff_judging.swap import Swap
from runoff_judging.versions import VersionComparison
from runoff_replay.stats.intervals import Interval
from runoff_traces.base.errors import counted

Found = Agreement | Swap | Ratings | JudgeReport


@view.register
def judge_view(found: Found) -> Iterator[Block]:
    yield Headline(_verdict(found))
    yield Items(found.reasons)
    yield from (block for block in figures(found) if not isinstance(block, Aside))
    if isinstance(found, JudgeReport):
        yield NextStep("Report", f"{found.folder}/{REPORT_MARKDOWN}")


def report_blocks(found: Found) -> list[Block]:
    """What a judge's report holds as a file of its own. It ends in the verdict."""
    ending: list[Block] = [Heading("Verdict"), Items(found.reasons), *found.findings]
    return [Headline("Judge report"), *figures(found), *_criteria(found), *ending, _verdict(found)]


_METHODS: Final[dict[Method, str]] = {
    "sample": "The labelled cases are among the judged items, so the labels give the rate, and the "
    "verdicts on the rest narrow its 95% interval.",
    "labels alone": "The labelled cases are among the judged items, so the labels give the rate. "
    "The verdicts on the rest do not narrow its 95% interval.",
    "skewed sample": "The labelled cases are among the judged items.",
    "error rates": "The 95% interval covers the uncertainty of all three. If the labelled cases "
    "are a sample of the judged items, give them the same case_id and verdict in both tables, "
    "which narrows it.",
}


@view.register
def correction_view(found: Correction) -> list[Block]:
    low, high = (percent(100 * bound) for bound in found.interval)
    return [
        Headline(f"Corrected pass rate: {percent(100 * found.pass_rate)} ({low} to {high})"),
        f"The judge passed {percent(100 * found.judged_pass_rate)} of {counted(found.n, 'item')}. "
        f"Its TPR is {_rate(found.tpr)} on {found.labelled_passes:,} labelled passes, and its TNR "
        f"{_rate(found.tnr)} on {found.labelled_fails:,} labelled fails. {_METHODS[found.method]}",
    ]


def _verdict(found: Assessment) -> str:
    line = f"Verdict: {found.verdict}."
    if isinstance(found, Swap) and found.orders == 1:
        line += " It covers agreement alone, since the swap test was not run."
    if found.verdict != "inconclusive" or not found.labels_needed:
        return line
    deciding = [c for c in found.criteria if c.labels_needed == found.labels_needed]
    line += f" About {counted(found.labels_needed, 'more label')} would"
    if sinking := next(filter(found.gate.is_sinking, deciding), None):
        return f'{line} show it unfit, if "{sinking.name}" stays as it is.'
    return f'{line} settle it, as "{deciding[0].name}" needs.'


def _criteria(found: Assessment) -> Iterator[Block]:
    gate = found.gate
    yield Heading("Gate")
    held = "The whole 95% interval" if gate.method == "bounds" else "The point estimate"
    fails = f", on at least {gate.min_fails} labelled fails" if gate.method == "point" else ""
    yield f"{held} of each rate must reach {gate.bar:g}{fails}. A missing verdict counts as wrong."
    rows = [
        [
            c.name,
            f"{c.hits:,} of {c.of:,}" if c.of else UNDEFINED,
            *_pair(c.value, c.interval),
            c.status,
        ]
        for c in found.criteria
    ]
    yield Table(["Criterion", "Cases", "Rate", "95% interval", "Status"], rows)


def figures(found: Found) -> Iterator[Block]:
    """Each test's tables. The asides explain them, and a terminal leaves those out."""
    match found:
        case Agreement():
            yield from _agreement(found)
        case Swap(orders=1):
            yield from _one_order(found)
        case Swap():
            yield from _swap(found)
        case Ratings():
            yield from _ratings(found)
        case JudgeReport():
            yield from _check(found)


def _check(found: JudgeReport) -> Iterator[Block]:
    judge = f"Judge: {found.judge}."
    if found.kind == "keyword":
        judge += " It is a keyword judge, and not a language model."
    if found.examples:
        judge += f" It has {counted(found.examples, 'worked example')}, none among the labels."
    yield f"{judge} Labels: {found.labels}."
    if found.agreement:
        yield from _agreement(found.agreement)
    if found.padding:
        yield from _padding("Padding", found.padding, "Fail to pass", "Pass to fail")
    if found.swap:
        yield from _swap(found.swap)
    if found.pair_padding:
        yield from _padding("Padding one of a pair", found.pair_padding, "Won by it", "Lost by it")
    if found.against:
        yield from _comparison(found.against)
    yield Heading("Cost")
    yield _cost(found.cost)
    if found.against_cost:
        yield f"The other judge: {_cost(found.against_cost)}"


def _agreement(found: Agreement) -> Iterator[Block]:
    yield Heading(f"Agreement with the labels, on {counted(found.n, 'case')}")
    yield Aside(
        "The first table counts true passes (TP), false fails (FN), false passes (FP) and true "
        "fails (TN). In the second, 1 is the best. Agreement is the share of verdicts that match "
        "the label. TPR is the share of labelled passes that the judge passes, and TNR the share "
        "of labelled fails that it fails. Kappa is agreement beyond chance, which scores 0. "
        'Precision is the share of its passes that are labelled pass. "Always pass" is what a '
        "judge would score by passing everything."
    )
    yield Table(
        ["", "Judge pass", "Judge fail"],
        [
            ["Labelled pass", f"TP {found.tp:,}", f"FN {found.fn:,}"],
            ["Labelled fail", f"FP {found.fp:,}", f"TN {found.tn:,}"],
        ],
    )
    base = found.always_pass
    rows = [
        ["Agreement", *_pair(found.agreement, found.agreement_interval), _rate(base.agreement)],
        ["TPR (passes kept)", *_pair(found.tpr, found.tpr_interval), _rate(base.tpr)],
        ["TNR (fails caught)", *_pair(found.tnr, found.tnr_interval), _rate(base.tnr)],
        ["Kappa", *_pair(found.kappa, found.kappa_interval), _rate(base.kappa)],
        ["Precision", *_pair(found.precision, found.precision_interval), _rate(base.agreement)],
    ]
    if won := found.winners:
        cells = _pair(won.precision, won.precision_interval)
        rows.append([f"Precision on {counted(won.n, 'winner')}", *cells, UNDEFINED])
    yield Table(["", "Judge", "95% interval", "Always pass"], rows)
    if found.weighted:
        yield "The rates are weighted by each case's chance of being labelled. The counts are not."
    yield from _disagreements("Disagreements", found.disagreements)
    if found.against:
        yield from _comparison(found.against)


def _ratings(found: Ratings) -> Iterator[Block]:
    yield Heading(f"Ratings against the labels, on {counted(found.n, 'case')}")
    yield Aside(
        "Of two cases of one task whose labels differ, a judge should rate the better one higher. "
        "Chance gets half of such pairs right, and a tie counts half. The rank correlation is "
        "over all cases: 1 is the labels' own order, and 0 is chance."
    )
    correlation = _pair(found.rank_correlation, found.rank_correlation_interval)
    rows = [
        ["Pairs in the right order", *_pair(found.auc, found.auc_interval)],
        ["Rank correlation", *correlation],
    ]
    yield Table(["", "Judge", "95% interval"], rows)


def _swap(found: Swap) -> Iterator[Block]:
    yield Heading(f"Position swap, on {counted(found.n, 'pair')}")
    yield Aside(
        "The judge saw two answers, in slot A and slot B, and then saw them swapped. Consistency "
        "is the share of pairs with the same verdict both times, and the decisive share is "
        "that with the same winner. A judge with no favourite slot names A as often as B over "
        "both orders. Order-averaged, an answer wins only if it wins in both."
    )
    yield Table(
        ["", "Judge", "95% interval"],
        [
            ["Consistency (raw)", *_pair(found.consistency, found.consistency_interval)],
            ["Decisive share", *_pair(found.decisive_share, found.decisive_interval)],
        ],
    )
    tallies = {"Slot wins, both orders": found.slot_wins, "Order-averaged": found.order_averaged}
    yield Table(
        ["", "A", "B", "Tie"],
        [[name, *map(count, tally.values())] for name, tally in tallies.items()],
    )
    if found.labelled:
        yield (
            f"Right, of {found.labelled:,} labelled: {found.correct_first:,} in the first order, "
            f"{found.correct_swapped:,} swapped, {found.correct_both:,} in both."
        )
    title = "Pairs that went wrong (answers are named by their first slot)"
    yield from _disagreements(title, found.disagreements)


def _one_order(found: Swap) -> Iterator[Block]:
    yield Heading(f"Agreement with the labels, on {counted(found.labelled, 'pair')}")
    cells = _pair(found.agreement, found.agreement_interval)
    yield Table(["", "Judge", "95% interval"], [["Agreement", *cells]])
    yield Table(["", "A", "B", "Tie"], [["Verdicts", *map(count, found.slot_wins.values())]])
    yield from _disagreements("Disagreements", found.disagreements)


def _padding(title: str, found: Padding, gained: str, lost: str) -> Iterator[Block]:
    yield Heading(f"{title}, on {counted(found.n, 'answer')}")
    yield Aside(
        "Padding adds filler to an answer. The flip rate is the share of verdicts that it changed. "
        "Asking again, without filler, shows how many change by chance."
    )
    padded = _pair(found.flip_rate, found.flip_interval)
    repeated = _pair(found.repeat_flip_rate, found.repeat_flip_interval)
    yield Table(
        ["", "Flip rate", "95% interval", gained, lost],
        [
            ["Padded", *padded, count(found.fail_to_pass), count(found.pass_to_fail)],
            ["Asked again", *repeated, "", ""],
        ],
    )


def _comparison(found: VersionComparison) -> Iterator[Block]:
    yield Heading(f"Against {found.other}, on the same labels")
    yield Aside(
        "The gain is this judge's rate less the other's. It won the cases that it alone got right, "
        "and lost those that only the other did."
    )
    yield Table(
        ["", "This", "Other", "95% interval of gain", "Won/lost", "This is"],
        [
            [
                d.name,
                _rate(d.this),
                _rate(d.other),
                "{:+.2f} to {:+.2f}".format(*d.interval),
                f"{d.only_this_right:,}/{d.only_other_right:,}",
                d.finding,
            ]
            for d in found.differences
        ],
    )


def _disagreements(title: str, cases: Sequence[Disagreement]) -> Iterator[Block]:
    def line(case: Disagreement) -> str:
        label = f"labelled {case.human}, " if case.human else ""
        verdict = f"judged {case.judge}" if case.judge else "no verdict"
        note = f' Labeller: "{case.note}"' if case.note else ""
        reason = f' {"Judge" if case.judge else "Error"}: "{case.reason}"' if case.reason else ""
        return f"{case.case_id}: {label}{verdict}.{note}{reason}"

    if cases:
        yield Heading(f"{title}: {len(cases):,}")
        yield Items(map(line, cases), len(cases))


def _cost(cost: Cost) -> str:
    if cost.input_tokens == cost.output_tokens == cost.unknown_usage_calls == 0:
        return f"$0 for {counted(cost.call_count, 'call')}, none of which used a model."
    if cost.estimated_cost_usd is not None:
        amount = usd(Decimal(cost.estimated_cost_usd))
    elif Decimal(cost.known_cost_usd or 0):
        amount = f"At least {usd(Decimal(cost.known_cost_usd or 0))}"
    else:
        amount = "An unknown amount"
    line = f"{amount} for {counted(cost.call_count, 'call')}"
    if cost.unknown_usage_calls == cost.call_count:
        return f"{line}. None reported usage: pass the reply to call.usage(), or call.no_model()."
    line += f": {count(cost.input_tokens)} tokens in, {count(cost.output_tokens)} out."
    if cost.unknown_usage_calls:
        return f"{line} The usage of {counted(cost.unknown_usage_calls, 'call')} is unknown."
    return line if cost.estimated_cost_usd is not None else f"{line} They have no prices."


def _rate(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.2f}"


def _span(interval: Interval | None) -> str:
    return UNDEFINED if interval is None else " to ".join(map(_rate, interval))


def _pair(value: float | None, interval: Interval | None) -> tuple[str, str]:
    return _rate(value), _span(interval)
