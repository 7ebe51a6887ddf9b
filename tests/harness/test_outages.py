from functools import partial

import anyio
import pytest

import runoff
from tests.harness.clock import on_mock_clock
from tests.harness.runs import HttpError, closing, column, evaluation, generate, tasks
from tests.harness.simulated import Server

NO_HINT = {"none": ""}
OUTAGES = {
    "429": lambda: HttpError(429, headers=NO_HINT),
    "429 with a wait": lambda: HttpError(429, headers={"retry-after": "7"}),
    "503": lambda: HttpError(503, headers=NO_HINT),
    "refused": ConnectionRefusedError,
    "dropped": ConnectionResetError,
}


@pytest.fixture
def run(tmp_path, prices, anyio_backend):
    def run(server, count=20, n=4, **options):
        return server.run(tmp_path / "run", anyio_backend, count, n=n, prices=prices, **options)

    return run


def down(error, since_s, until_s):
    return lambda server, task, call: error() if since_s <= server.now < until_s else None


def even(task, call):
    return 200


@pytest.mark.parametrize(
    ("kind", "concurrency"),
    [("429", None), ("429 with a wait", 2), ("503", 2), ("refused", None), ("dropped", 16)],
)
def test_an_outage_of_a_minute_pauses_the_run_and_loses_nothing(run, capfd, kind, concurrency):
    server = Server(fault=down(OUTAGES[kind], 0.3, 60.3), tokens=even)
    summary = run(server, concurrency=concurrency)

    assert (len(server.served), summary.ended) == (80, "finished")
    assert [finding.code for finding in summary.findings] == ["paused"]
    assert "the run is paused" in capfd.readouterr().err
    assert server.refused < 130
    assert server.ended_at < 80


@pytest.mark.parametrize("kind", ["refused", "503"])
def test_an_outage_in_the_last_task_loses_nothing(run, kind):
    server = Server(fault=down(OUTAGES[kind], 0.3, 60), tokens=even)
    run(server, count=1, concurrency=1)

    assert len(server.served) == 4


def test_a_pause_is_not_taken_for_a_live_policys_latency(run):
    server = Server(fault=down(OUTAGES["503"], 0.3, 20), tokens=even)
    summary = run(server, count=6, n=None, policy="vote:n=3", concurrency=3)

    assert len(server.served) == 18
    assert 0 < column(summary, "tasks", "wall_ms").count(None) < 4


def test_an_outage_that_does_not_end_stops_the_run_and_a_resume_finishes_it(run, tmp_path):
    server = Server(fault=down(OUTAGES["503"], 0.3, 10**6), tokens=even)
    with pytest.raises(runoff.InputError, match=r"failing for 120 s.*HTTP 503.*`resume=True`"):
        run(server, max_pause=120)
    ended, mended = closing(tmp_path / "run")["ended"], Server(tokens=even)
    run(mended, resume=True)

    assert (ended, len(server.served) + len(mended.served)) == ("stopped", 80)
    assert column(tmp_path / "run", "candidates", "outcome") == ["success"] * 80


@pytest.mark.parametrize("error", [ConnectionRefusedError, partial(HttpError, 401)])
def test_a_wrong_url_or_key_stops_the_run_at_once(run, error):
    server = Server(fault=lambda server, task, call: times.append(server.now) or error())
    times = []
    with pytest.raises(runoff.InputError, match="stopped early"):
        run(server, count=500)

    assert times[-1] < 6
    assert server.refused < 200


@pytest.mark.parametrize(("broken", "concurrency"), [("q0", None), ("q3", 1), ("q7", 4)])
def test_a_task_that_always_fails_is_no_outage(run, broken, concurrency):
    def fault(server, task, call):
        return HttpError(500, headers=NO_HINT) if task.id == broken else None

    server = Server(fault=fault, tokens=even)
    summary = run(server, count=8, concurrency=concurrency)

    (finding,) = (finding for finding in summary.findings if finding.code == "passing_failures")
    assert (len(server.served), finding.count, finding.examples) == (28, 4, (broken,))
    assert 12 <= server.refused <= 24


def in_block(block, status):
    def fault(server, task, call):
        return HttpError(status, headers=NO_HINT) if int(task.id[1:]) in block else None

    return fault


@pytest.mark.parametrize(
    ("block", "status", "options"),
    [
        (range(30, 60), 500, {"n": 2}),
        (range(30, 60), 500, {"n": 1, "concurrency": 1}),
        (range(30, 60), 500, {"n": None, "policy": "vote:n=2", "concurrency": 2}),
        (range(30, 60), 504, {"n": 1}),
        (range(30, 60), 400, {"n": 1}),
        (range(30), 500, {"n": 1}),
        (range(190, 200), 500, {"n": 1}),
    ],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
def test_a_block_of_tasks_that_always_fail_is_no_outage(run, block, status, options):
    server = Server(fault=in_block(block, status), tokens=even)
    summary = run(server, count=200, max_pause=180, **options)

    n = options["n"] or 2
    assert (summary.ended, len(server.served)) == ("finished", (200 - len(block)) * n)
    assert server.refused <= 8 * len(block) * n


def test_an_outage_that_answers_500_loses_nothing_either(run):
    server = Server(fault=down(partial(HttpError, 500, headers=NO_HINT), 0.3, 200))
    run(server, count=8, n=5, concurrency=3)

    assert len(server.served) == 40


@pytest.mark.parametrize(
    ("error", "is_remade"),
    [
        (OUTAGES["429"], True),
        (OUTAGES["503"], True),
        (ConnectionResetError, True),
        (partial(HttpError, 400), False),
        (ValueError, False),
    ],
)
def test_a_resume_makes_again_the_calls_that_failed_for_passing_reasons(run, error, is_remade):
    def fault(server, task, call):
        return error() if (task.id, call.candidate) in (("q1", 2), ("q4", 0)) else None

    run(Server(fault=fault), count=5, retries=0)
    mended = Server()
    summary = run(mended, count=5, resume=True)

    assert len(mended.served) == (2 if is_remade else 0)
    assert (summary.finished_tasks, column(summary, "tasks", "whole")) == (5, ["true"] * 5)
    assert run(Server(), count=5, resume=True).attempts == 0


def test_a_verifier_that_is_down_pauses_the_run_while_the_generator_is_up(tmp_path, anyio_backend):
    verifier = Server(fault=down(OUTAGES["503"], 0.3, 60), tokens=even)

    async def verify(task, output, call):
        await verifier.generate(task, call)
        return 1

    functions = evaluation(Server(tokens=even).generate, verify=verify)
    on_mock_clock(
        partial(runoff.run, functions, tasks(30), n=4, output_dir=tmp_path), anyio_backend
    )

    assert column(tmp_path, "scores", "score") == [1] * 120


@pytest.mark.integration
def test_a_call_that_is_never_answered_is_named_and_fails_in_the_end(
    tmp_path, anyio_backend, capfd
):
    async def hangs(task, call):
        if (task.id, call.candidate) == ("q1", 1):
            await anyio.sleep_forever()
        return await generate(task, call)

    work = partial(runoff.run, hangs, tasks(2), n=2, output_dir=tmp_path)
    summary = on_mock_clock(work, anyio_backend)

    assert "still waiting for a reply call='generate 1 of task q1'" in capfd.readouterr().err
    assert column(tmp_path, "candidates", "outcome") == ["success"] * 3 + ["timeout"]
    assert "no progress for 30 minutes" in summary.caveats[-1] + summary.caveats[0]


def test_a_long_stream_that_makes_progress_is_not_cut(tmp_path, anyio_backend):
    async def streams(task, call):
        request = await call.send(runoff.Limits("m"))
        for _ in range(2):
            await anyio.sleep(16 * 60)
            if call.candidate:
                request.add({"choices": [{"delta": {"content": "more"}}]})
        return await generate(task, call)

    on_mock_clock(partial(runoff.run, streams, tasks(), n=2, output_dir=tmp_path), anyio_backend)

    assert column(tmp_path, "candidates", "outcome") == ["timeout", "success"]
