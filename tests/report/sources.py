"""Sources for the report's tests, and a page as a tree."""

import csv
import random
from html.parser import HTMLParser

from tests.traces import build

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script></svg>&lt;'
CHARTED = ["ladder", "by-n", "by-cost", "by-wait", "by-deadline"]
STEPS = ["decision", *CHARTED, "missed", "verifier", "money", "provenance"]


def table(path, tasks=40, size=4, *, without=(), text="", arms=1):
    """A candidate table in which every rule misses each fifth task. `text` ends each name in it."""
    rng, rows = random.Random(0), []
    for task in range(tasks):
        is_hard = task % 5 == 0
        for launch in range(size):
            correct = launch == size - 1 if is_hard else rng.random() < 0.6
            rows.append(
                {
                    "task_id": f"q{task}{text}",
                    "candidate_id": f"c{launch}{text}",
                    "answer": ("right" if correct else "wrong") + text,
                    f"score_judge{text}": round(rng.random() + (correct != is_hard), 3),
                    "correct": correct,
                    "input": f"Question {task}{text}",
                    "output": f"Output {task}/{launch}{text}",
                    "model": f"m{launch % arms}{text}",
                    "input_tokens": 100,
                    "output_tokens": rng.randrange(10, 90),
                    "latency_ms": rng.randrange(100, 2000),
                }
            )
    return write(path, [{k: v for k, v in row.items() if k not in without} for row in rows])


def rated(path):
    """Stories with a rating from 1 to 5, and a score that follows it loosely."""
    rng = random.Random(0)
    ratings = [(task, rng.randint(1, 5)) for task in range(40) for _ in range(4)]
    return write(
        path,
        [{"task_id": t, "quality": q, "score_judge": q + 3 * rng.random()} for t, q in ratings],
    )


def agent_with_tools(folder):
    """Two tries at each of four tasks, each with 38 ms in a model and 60 ms in a tool."""
    spans = []
    for number in range(4):
        spans.append(root := build.task(f"q{number}", attempts=2))
        for launch in range(2):
            spans.append(step := build.attempt(root, launch, "generation", 0, 100))
            spans.append(build.span(step, 0, 10, build.usage(9, 1)))
            spans.append(build.span(step, 12, 72, {"gen_ai.tool.name": "search"}))
            spans.append(build.span(step, 72, 100, build.usage(9, 1)))
    return build.write(folder, spans)


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


class Page(HTMLParser):
    """The text of each section, without the charts' own, and every tag and attribute."""

    def __init__(self, html):
        super().__init__()
        self.sections, self.drawn, self.tags, self.attributes = {}, {}, set(), set()
        self.tables = {}  # By section. Each is a list of rows, of which the first is its headers.
        self._section, self._in_svg, self._cells = None, False, None
        self.feed(html)
        self.sections = {name: " ".join(text.split()) for name, text in self.sections.items()}

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)
        self._in_svg |= tag == "svg"
        if tag == "section":
            self._section = dict(attrs)["id"]
            self.sections[self._section] = ""
        elif tag == "table":
            self.tables.setdefault(self._section, []).append([])
        elif tag == "tr":
            self.tables[self._section][-1].append([])
        elif tag in ("td", "th"):
            self._cells = self.tables[self._section][-1][-1]
            self._cells.append("")

    def handle_endtag(self, tag):
        self._in_svg &= tag != "svg"
        if tag == "section":
            self._section = None
        elif tag in ("td", "th"):
            self._cells = None

    def handle_data(self, data):
        if self._cells:
            self._cells[-1] += data
        if self._in_svg:
            self.drawn.setdefault(self._section, []).append(data)
        elif self._section:
            self.sections[self._section] += data
