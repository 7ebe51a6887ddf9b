"""A job that Harbor itself wrote. tool_programs/harbor_parts.py says how."""

import json
import shutil
from decimal import Decimal

import pytest

import runoff
from runoff import InputError
from tests.traces.tool_runs import FIXTURES

JOB = FIXTURES / "harbor"
SMALL, LARGE = "scripted/acme/small", "scripted/acme/large"


def changed(folder, change):
    """A copy of the job, with a change to each trial's result."""
    job = shutil.copytree(JOB, folder / "job")
    for path in job.glob("*/result.json"):
        trial = json.loads(path.read_text())
        change(trial)
        path.write_text(json.dumps(trial, indent=4))
    return job


def labelled(recording):
    return recording.candidates.join(recording.labels, ["task_id", "candidate_id"])


def codes(recording):
    return [finding.code for finding in recording.origin.findings]


def test_trials_are_candidates_and_agents_are_arms_with_harbors_own_means_and_totals():
    recording, stats = runoff.load(JOB), json.loads((JOB / "result.json").read_text())["stats"]
    assert recording.candidates.group_by("task_id", "arm").len()["len"].to_list() == [2] * 4
    means = dict(labelled(recording).select("arm", "quality").group_by("arm").mean().iter_rows())
    for arm in (SMALL, LARGE):
        [metrics] = stats["evals"][arm.replace("/", "__", 1) + "__chores"]["metrics"]
        assert means[arm] == pytest.approx(metrics["mean"])
    ledger = runoff.account(JOB)
    assert ledger.complete
    assert ledger.totals.input_tokens == stats["n_input_tokens"]
    assert ledger.totals.estimated_cost_usd == Decimal("0.32")


def test_time_is_the_agents_own_without_its_setup():
    for name, end_ms in runoff.load(JOB).candidates.select("candidate_id", "end_ms").iter_rows():
        period = json.loads((JOB / name / "result.json").read_text())["agent_execution"]
        began, ended = (float(period[at][17:-1]) for at in ("started_at", "finished_at"))
        assert end_ms == pytest.approx((ended - began) % 60 * 1000, abs=0.01)


def test_a_trial_that_met_an_outage_is_unknown_and_not_wrong():
    for names in ({}, {"quality": "verifier_result.rewards.reward"}):
        recording = runoff.load(JOB, map=names)
        [lost] = recording.candidates.filter(outcome="failed")["candidate_id"]
        assert recording.labels.height == 7
        assert lost not in recording.labels["candidate_id"]


def test_rewards_of_zero_and_one_are_right_or_wrong_and_others_are_graded(tmp_path):
    def rounded(trial):
        trial["verifier_result"]["rewards"]["reward"] //= 1

    assert runoff.load(JOB).origin.quality_scale == (0, 1)
    assert runoff.load(changed(tmp_path, rounded)).labels["correct"].sum() == 4


def test_what_an_agent_leaves_in_its_folder_is_not_read(tmp_path):
    job = changed(tmp_path, lambda trial: None)
    trial = min(job.glob("sort-logs*"))
    (trial / "agent").mkdir()
    (trial / "agent/trajectory.json").write_text('{"steps": [')
    (trial / "agent/data.csv").write_text("task_id\nother\n")
    assert runoff.load(tmp_path).candidates.height == 8
    assert runoff.load(trial).candidates.height == 1
    (trial / "result.json").write_text('{"task_name": "sort')
    with pytest.raises(InputError, match=rf"{trial.name}/result\.json"):
        runoff.load(job)


def test_missing_trials_and_deleted_tries_leave_the_ledger_incomplete(tmp_path):
    job = changed(tmp_path, lambda trial: None)
    (min(job.glob("sort-logs*")) / "result.json").unlink()
    summary = job / "result.json"
    summary.write_text(summary.read_text().replace('"n_retries":0', '"n_retries":2'))
    assert codes(runoff.load(job)) == ["run_not_finished", "missing_calls"]
    assert not runoff.account(job).complete


@pytest.mark.parametrize(("settings", "arms"), [({}, 2), ({"effort": "high"}, 4)])
def test_a_second_job_adds_to_the_pools_unless_its_agent_has_other_settings(
    tmp_path, settings, arms
):
    def again(trial):
        trial["trial_name"] += "-again"
        trial["config"]["agent"]["kwargs"] = settings

    candidates = runoff.load([JOB, changed(tmp_path, again)]).candidates
    assert (candidates.height, candidates["arm"].n_unique()) == (16, arms)


def test_the_steps_of_a_trial_are_added_up(tmp_path):
    def in_two_steps(trial):
        step = {name: trial.pop(name) for name in ("agent_result", "agent_execution")}
        trial["step_results"] = [step, step]

    whole, stepped = runoff.load(JOB), runoff.load(changed(tmp_path, in_two_steps))
    assert runoff.account(stepped).totals.estimated_cost_usd == Decimal("0.64")
    assert stepped.candidates["end_ms"].sum() == pytest.approx(2 * whole.candidates["end_ms"].sum())


def test_of_several_rewards_one_is_the_label_and_another_can_be_named(tmp_path):
    def rated(trial):
        trial["verifier_result"]["rewards"] = {"style": 0.75} | trial["verifier_result"]["rewards"]

    job = changed(tmp_path, rated)
    assert runoff.load(job).labels.equals(runoff.load(JOB).labels)
    assert codes(runoff.load(job)) == ["label_source"]
    styled = runoff.load(job, map={"quality": "verifier_result.rewards.style"})
    assert set(styled.labels["quality"]) == {0.75}
