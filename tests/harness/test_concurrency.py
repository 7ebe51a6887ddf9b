import threading
from functools import partial

import anyio
import pytest

import runoff
from runoff_traces.format import vocabulary as v
from tests.harness.clock import on_mock_clock
from tests.harness.runs import attempts, column, generate, tasks
from tests.harness.simulated import Server

SLOW = pytest.mark.integration


@pytest.fixture
def run(tmp_path, prices, anyio_backend):
    def run(server, count, name="run", **options):
        return server.run(tmp_path / name, anyio_backend, count, prices=prices, **options)

    return run


def test_a_long_reply_holds_up_no_other_task(run):
    server = Server(tokens=lambda task, call: 10_000 if call.candidate == 0 else 100)
    run(server, 6, n=4, concurrency=8)

    # Six replies take 10 s, and they all overlap. Whole tasks, two at a time, would take 30 s.
    assert server.ended_at < 11.5
    assert max(load for _, _, load, _ in server.served) == 8


def test_the_level_rises_to_the_cap_on_an_endpoint_that_takes_any_number(run):
    server = Server()
    summary = run(server, 50, n=16)

    assert (summary.concurrency, summary.failed_attempts) == (256, 0)


def test_local_work_keeps_a_level_of_sixteen(tmp_path, anyio_backend):
    async def local(task, call):
        await anyio.sleep(1)
        return await generate(task, call)

    work = partial(runoff.run, local, tasks(40), n=4, output_dir=tmp_path)

    assert on_mock_clock(work, anyio_backend).concurrency == 16


@pytest.mark.parametrize("slots", [4, pytest.param(1, marks=SLOW), pytest.param(12, marks=SLOW)])
@pytest.mark.parametrize("anyio_backend", ["asyncio"])  # Trio runs tasks in a random order.
def test_requests_do_not_pile_up_on_a_server_that_queues(run, slots):
    server = Server(slots, queues=True)
    run(server, 40, n=16)

    tokens_a_second, waiting = server.settled()
    assert tokens_a_second > 0.75 * slots * 1000
    assert waiting < 0.35


@pytest.mark.parametrize("concurrency", [None, pytest.param(32, marks=SLOW)])
def test_no_candidate_is_lost_on_a_server_that_takes_eight_at_a_time(run, concurrency):
    server = Server(8)
    summary = run(server, 25, n=16, concurrency=concurrency)

    assert (len(server.served), summary.ended) == (400, "finished")
    if concurrency is None:
        assert server.settled()[0] > 0.75 * 8 * 1000
        assert server.refused < 40


@SLOW
def test_the_level_follows_a_limit_on_requests_a_minute(run):
    server = Server(a_second=20, tokens=lambda task, call: 500 + 50 * call.candidate)
    run(server, 30, n=16)

    later = server.served[120:]
    assert len(server.served) == 480
    assert len(later) / (later[-1][0] - later[0][0]) > 0.75 * 20
    assert server.refused < 120


@pytest.mark.anyio
async def test_a_wait_for_a_slot_is_kept_out_of_the_times_that_replay_uses(tmp_path):
    async def takes_a_while(task, call):
        await anyio.sleep(0.03)
        return await generate(task, call)

    await runoff.run(takes_a_while, tasks(1), n=6, concurrency=2, output_dir=tmp_path)

    recording = runoff.load(tmp_path)
    waited_ms = recording.calls["queue_wait_ms"].max()
    assert waited_ms >= 55
    assert recording.candidates["start_ms"].max() < waited_ms / 2
    assert max(span["attributes"].get(v.LOAD, 1) for span in attempts(tmp_path)) == 2


def test_timing_samples_keep_their_exact_fan_out_and_are_not_counted_as_tasks(run):
    server = Server()
    summary = run(server, 20, n=2, time_at=[3])

    assert [load for _, _, load, _ in server.served[40:]].count(3) >= 20
    assert max(load for _, _, load, _ in server.served[40:]) == 3
    assert (summary.planned_tasks, summary.timing_samples) == (40, 20)
    assert runoff.account(summary).tasks.height == 20


@pytest.mark.anyio
async def test_a_thread_that_times_out_keeps_its_slot_until_it_returns(tmp_path):
    at_server, most, lock = set(), [], threading.Lock()

    def slow(task, call):
        with lock:
            at_server.add(call)
            most.append(len(at_server))
        threading.Event().wait(0.06)
        with lock:
            at_server.remove(call)

    await runoff.run(slow, tasks(2), n=4, concurrency=2, timeout=0.02, output_dir=tmp_path)

    assert max(most) <= 2
    assert column(tmp_path, "calls", "outcome") == ["timeout"] * 8
