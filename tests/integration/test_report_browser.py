"""The report in real browsers that have no network."""

import re
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import pytest

import runoff
from tests.integration.browsers import Chromium, Firefox
from tests.report.sources import MARKUP, agent_with_tools, table

pytestmark = pytest.mark.integration

RECORDING = Path(__file__).parents[2] / "examples/arithmetic/recording"
LAPTOP, PHONE = 1280, 360
# Each piece of text that lies outside its drawing or the page, is cut short, or covers another.
FAULTY_TEXT = """() => {
  const faults = [], boxes = [];
  const walker = document.createTreeWalker(document.querySelector('main'), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode, said = node.data.trim(), owner = node.parentElement;
    if (!said || !owner.checkVisibility({opacityProperty: true})) continue;
    const drawing = owner.closest('svg');
    const frame = (drawing || document.documentElement).getBoundingClientRect();
    if (drawing && said.endsWith('…') && said.length < 40) faults.push(`cut short: ${said}`);
    const range = document.createRange();
    range.selectNodeContents(node);
    for (const box of range.getClientRects()) {
      if (box.left < frame.left - 1.5 || box.right > frame.right + 1.5
          || box.top < frame.top - 1.5 || box.bottom > frame.bottom + 1.5)
        faults.push(`outside: ${said}`);
      boxes.push([box, said, node]);
    }
  }
  boxes.sort((a, b) => a[0].top - b[0].top);
  boxes.forEach(([a, first, node], i) => {
    for (let j = i + 1; j < boxes.length && boxes[j][0].top < a.bottom - 3; j++) {
      const [b, second, other] = boxes[j];
      if (node !== other && Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1.5)
        faults.push(`overlap: ${first} / ${second}`);
    }
  });
  return faults;
}"""
# Each chart that is not drawn, or is shrunk so far that its text is hard to read.
FAULTY_CHARTS = """() => [...document.querySelectorAll('figure')].filter(figure => {
  const drawing = [...figure.querySelectorAll('svg')].find(one => one.checkVisibility());
  const box = drawing.getBoundingClientRect();
  return box.height <= 50 || box.width <= 0.85 * drawing.getAttribute('width')
    || !drawing.querySelector('.role-mark path') || drawing.innerHTML.includes('NaN');
}).map(figure => figure.ariaLabel)"""
UNNAMED_CELLS = """() => [...document.querySelectorAll('td:not(:first-child)')]
  .filter(cell => !cell.dataset.name || getComputedStyle(cell, '::before').content == 'none')
  .map(cell => cell.innerText)"""


@pytest.fixture(scope="module")
def browsers(tmp_path_factory):
    with Chromium.started() as chromium, Firefox.started(tmp_path_factory.mktemp("fox")) as firefox:
        yield [chromium, firefox]


@pytest.fixture
def chromium(browsers):
    return browsers[0]


@contextmanager
def opened(browser, path, width):
    with browser.opened(path, width) as page:
        page.evaluate("() => document.querySelectorAll('details').forEach(one => one.open = true)")
        yield page


def each(page, selector, field="innerText"):
    return page.evaluate(f"() => [...document.querySelectorAll('{selector}')].map(e => e.{field})")


def check_layout(page, width):
    assert page.evaluate("() => document.documentElement.scrollWidth") <= width
    assert page.evaluate(FAULTY_TEXT) == []
    assert page.evaluate(FAULTY_CHARTS) == []
    if width == PHONE:
        assert page.evaluate(UNNAMED_CELLS) == []


def check_both_widths(browsers, path, charts):
    for browser, width in product(browsers, (LAPTOP, PHONE)):
        with opened(browser, path, width) as page:
            check_layout(page, width)
            assert " ".join(each(page, "section:has(figure)", "id")) == charts


@pytest.fixture(scope="module")
def real_page(tmp_path_factory):
    path = tmp_path_factory.mktemp("real") / "report.html"
    runoff.report(RECORDING, path, include_content=True)
    return path


def test_markup_and_long_names_stay_text_and_fit(browsers, tmp_path, prices):
    path = tmp_path / "report.html"
    pool = table(tmp_path / "pool.csv", size=8, text=MARKUP, arms=2)
    runoff.report(pool, path, prices=prices, include_content=True)
    check_both_widths(browsers, path, "ladder arms by-n by-cost by-wait by-deadline verifier money")
    runoff.report(table(pool, text=MARKUP), path, prices=prices, include_content=True)
    for browser in browsers:
        with opened(browser, path, LAPTOP) as page:
            assert page.evaluate("() => document.title") == "pool.csv · Runoff report"
            assert each(page, "script, img") == []
            assert each(page, ".task summary b")[0].endswith(MARKUP)
            assert each(page, ".task .picked .answer")[0] == f"wrong{MARKUP}"
            assert each(page, ".task .time i", "offsetWidth")[0] >= 2


def test_a_real_model_s_run_fits(browsers, real_page):
    check_both_widths(browsers, real_page, "ladder by-n by-cost by-wait by-deadline verifier money")


def test_the_demo_and_a_judge_s_check_fit(browsers, python, tmp_path):
    assert python("-m", "runoff", "demo", "--output-dir", "demo").code == 0
    assert python("-m", "runoff", "judge", "demo", "--output-dir", "check").code == 0
    runoff.report([tmp_path / "demo", tmp_path / "check"], path := tmp_path / "report.html")
    for browser, width in product(browsers, (LAPTOP, PHONE)):
        with opened(browser, path, width) as page:
            check_layout(page, width)
            assert len(each(page, "#judge table")) >= 4


def test_a_vote_and_a_cascade_on_public_pools_fit(browsers, shared, tmp_path):
    pools, path = shared / "data/pools", tmp_path / "report.html"
    runoff.report(pools / "gpqa-gpt-oss-20b.csv", path)
    check_both_widths(browsers, path, "ladder by-n by-cost by-wait")
    prices = pools / "gsm8k-six-models.prices.json"
    found = runoff.report(pools / "gsm8k-six-models.csv", path, prices=prices, tolerance=2)
    assert found.decision.policy.then is not None
    check_both_widths(browsers, path, "ladder arms by-wait money")


@pytest.mark.parametrize(
    ("name", "options", "charts"),
    [
        ("gpqa-four-models", {}, "ladder arms by-n by-cost by-wait money"),
        ("terminal-bench-deepseek", {}, "by-n by-cost by-deadline"),
        ("hanna-stories", {"quality_scale": "1..5"}, "ladder by-n by-cost verifier"),
    ],
)
def test_several_arms_an_agent_and_ratings_fit(browsers, shared, tmp_path, name, options, charts):
    runoff.report(shared / f"data/pools/{name}.csv", path := tmp_path / "report.html", **options)
    check_both_widths(browsers, path, charts)


def test_a_pool_without_labels_and_an_agents_tools_fit(browsers, tmp_path):
    path = tmp_path / "report.html"
    runoff.report(table(tmp_path / "pool.csv", tasks=90, without=["correct"]), path)
    check_both_widths(browsers, path, "ladder by-n by-cost by-wait")
    runoff.report(agent_with_tools(tmp_path), path)
    for browser in browsers:
        with opened(browser, path, PHONE) as page:
            check_layout(page, PHONE)
            assert "search" in each(page, "#steps table")[0]


def test_the_checks_find_what_is_cut_covered_or_shrunk(browsers, real_page, tmp_path):
    faults = "h1 { white-space: nowrap } .cards span { margin-top: -1em } svg { width: 99px }"
    path = tmp_path / "faulty.html"
    path.write_bytes(real_page.read_bytes().replace(b"</style>", f"{faults}</style>".encode()))
    for browser in browsers:
        with opened(browser, path, PHONE) as page:
            kinds = {fault.split(":")[0] for fault in page.evaluate(FAULTY_TEXT)}
            assert kinds == {"outside", "overlap"}
            assert page.evaluate(FAULTY_CHARTS) == each(page, "figure", "ariaLabel")


def test_dark_mode_has_light_text_in_the_charts_too(chromium, real_page):
    def brightness(locator, style):
        colour = locator.first.evaluate(f"part => getComputedStyle(part).{style}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    with opened(chromium, real_page, LAPTOP) as page:
        page.emulate_media(color_scheme="dark")
        assert brightness(page.locator("body"), "backgroundColor") < 40
        assert brightness(page.locator("h1"), "color") > 200
        for label in page.locator("svg text:visible").all()[::7]:
            assert brightness(label, "fill") > 150


def test_print_shows_what_is_folded_away(chromium, real_page):
    with chromium.opened(real_page, LAPTOP) as page:
        hidden = (
            "[...document.querySelectorAll('td, pre')].filter(e => !e.checkVisibility()).length"
        )
        assert page.evaluate(hidden) > 100
        page.emulate_media(media="print")
        assert page.evaluate(hidden) == 0


def test_a_hundred_thousand_tasks_stay_under_a_megabyte(chromium, tmp_path):
    runoff.report(table(tmp_path / "pool.csv", tasks=100_000), path := tmp_path / "report.html")
    assert path.stat().st_size < 1_000_000
    with opened(chromium, path, LAPTOP) as page:
        check_layout(page, LAPTOP)
        assert "100,000 tasks" in page.locator(".source").inner_text()
