"""A label is a number from 0 to 1, whether it was given as right or wrong, or as a rating."""

import json

import anyio
import pytest

import runoff

RATED = "task_id,candidate_id,answer,quality\nq,0,a,1\nq,1,b,4\nq,2,c,\n"


def written(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def qualities(source, **options):
    recording = runoff.load(source, **options)
    return recording.labels["quality"].to_list(), recording.origin.quality_scale


@pytest.mark.parametrize("scale", ["1..5", " 1 .. 5.0", (1, 5)])
def test_ratings_are_placed_on_their_scale(tmp_path, scale):
    assert qualities(written(tmp_path, RATED), quality_scale=scale) == ([0, 0.75], (1, 5))


def test_a_rating_off_the_scale_names_the_flag(cli, tmp_path):
    done = cli("replay", written(tmp_path, RATED))
    assert done.code == 2
    assert "q/1, the quality 4 is outside 0..1" in " ".join(done.err.split())
    assert "--quality-scale" in done.err


@pytest.mark.parametrize("scale", ["5..1", "1-5", "1..inf", "3..3", 5, "1..2..3", "nan..1"])
def test_a_malformed_scale_is_refused(tmp_path, scale):
    with pytest.raises(runoff.InputError, match="the worst quality and the best"):
        runoff.load(written(tmp_path, RATED), quality_scale=scale)


def test_correct_comes_first_unless_a_scale_is_given(tmp_path):
    table = written(tmp_path, "task_id,correct,quality\nq,yes,2\nq,no,3\nq,,5\n")
    assert qualities(table) == ([1, 0], None)
    assert qualities(table, quality_scale="1..5") == ([0.25, 0.5, 1], (1, 5))


def test_ratings_of_0_and_1_are_wrong_and_right(tmp_path):
    labels = runoff.load(written(tmp_path, "task_id,quality\nq,0\nq,1.0\n")).labels
    assert labels["correct"].to_list() == [False, True]


def test_a_scale_without_ratings_is_refused(tmp_path):
    with pytest.raises(runoff.InputError, match="only say right or wrong"):
        runoff.load(written(tmp_path, "task_id,correct\nq,yes\n"), quality_scale="1..5")


def test_a_file_of_labels_may_hold_ratings(tmp_path):
    labels = written(tmp_path, "task_id;candidate_id;Stars\nq;0;2,5\nq;2;10\n", "stars.csv")
    options = {"labels": labels, "map": {"quality": "Stars"}, "quality_scale": "0..10"}
    table = written(tmp_path, "task_id,stars\nq,\nq,\nq,\n")
    assert qualities(table, **options) == ([0.25, 1], (0, 10))


def test_wrapped_code_gives_ratings_and_the_run_freezes_their_scale(tmp_path):
    with runoff.record(tmp_path / "run", quality_scale="1..5"), runoff.task("q"):
        for candidate, label in enumerate([{"quality": 1}, {"quality": 4.5}, {"correct": True}]):
            with runoff.generation(candidate=candidate) as call:
                call.no_model()
                call.answer("a")
            runoff.label(candidate, **label)
        with pytest.raises(runoff.InputError, match=r"outside 1\.\.5"):
            runoff.label(0, quality=0)
        for wrong in [{}, {"correct": 0.5}, {"correct": True, "quality": 2}]:
            with pytest.raises(runoff.InputError, match="either"):
                runoff.label(0, **wrong)
    assert qualities(tmp_path / "run") == ([0, 0.875, 1], (1, 5))


def rated_run(folder, count=1, **options):
    async def generate(task, call):
        call.no_model()
        return "x" * (call.candidate + 1)

    evaluation = runoff.Evaluation(generate=generate, grade=lambda answer, _: len(answer))
    tasks = [{"id": f"q{i}", "input": i, "reference": "y"} for i in range(count)]
    anyio.run(lambda: runoff.run(evaluation, tasks, n=3, output_dir=folder, **options))
    return evaluation, tasks


def test_a_number_from_grade_is_a_rating(tmp_path):
    rated_run(tmp_path / "run", quality_scale="1..5")
    assert qualities(tmp_path / "run") == ([0, 0.25, 0.5], (1, 5))
    rated_run(tmp_path / "run", resume=True)
    with pytest.raises(runoff.InputError, match=r"was 1\.\.5"):
        rated_run(tmp_path / "run", resume=True, quality_scale="0..5")


def test_grading_again_can_change_the_scale(tmp_path):
    folder = tmp_path / "run"
    evaluation, tasks = rated_run(folder, quality_scale="1..5")
    with pytest.raises(runoff.InputError, match=r"outside 1\.\.2"):
        anyio.run(lambda: runoff.grade(folder, evaluation, tasks, quality_scale="1..2"))
    assert json.loads((folder / "run.json").read_text())["quality_scale"] == [1, 5]
    grading = anyio.run(lambda: runoff.grade(folder, evaluation, tasks, quality_scale="0..4"))
    assert (grading.mean_quality, grading.correct) == (2, 0)
    assert qualities(folder) == ([0.25, 0.5, 0.75], (0, 4))


def test_a_run_whose_grade_leaves_the_scale_stops(tmp_path):
    with pytest.raises(runoff.RunError, match="quality_scale"):
        rated_run(tmp_path / "run", count=200, concurrency=3)


def test_a_table_is_graded_with_ratings(tmp_path):
    table = written(tmp_path, "task_id,output,reference\nq,ab,a story\nq,abcd,a story\n")
    output, grade = tmp_path / "graded.csv", lambda answer, _: len(answer) / 4
    anyio.run(lambda: runoff.grade(table, grade, output=output))
    assert qualities(output) == ([0.5, 1], (0, 1))
