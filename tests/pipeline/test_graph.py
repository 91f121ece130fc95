"""The task graph and its store, on small tasks that write one text file each."""

import random
from contextlib import contextmanager

import pytest

from higgsjet.errors import UserError
from higgsjet.pipeline.graph import GraphRunner, TaskGraph
from higgsjet.pipeline.store import ArtifactStore
from higgsjet.pipeline.task import Task
from higgsjet.processors.execution.executor import Executor


def write_sum(context, settings, terms) -> int:
    """Write the sum of the setting `value` and the inputs. A negative value interrupts the task after the write."""
    total = settings["value"] + sum(terms.values())
    path = context.reserve_output(settings["file"])
    path.parent.mkdir(exist_ok=True)
    path.write_text(str(total))
    with (context.directory.parent / "calls").open("a") as file:
        file.write(f"{context.task_name} ")
    if settings["value"] < 0:
        raise KeyboardInterrupt
    return total


def fail_before_writing(context, settings) -> int:
    raise UserError("the training failed")


def declare_task(name, value, *input_tasks, file=None):
    settings = {"value": value, "file": file or f"{name}.txt"}
    return Task(name, "fit", write_sum, settings, {"terms": {task.name: task for task in input_tasks}})


@contextmanager
def open_runner(directory, tasks):
    store = ArtifactStore(directory)
    with Executor(workers=1) as executor, store.lock_directory():
        runner = GraphRunner(TaskGraph(tasks), store, executor, seed=1)
        runner.discard_obsolete_outputs()
        yield runner


def run_tasks(directory, tasks):
    """Return the names of the tasks whose function was called."""
    calls_path = directory.parent / "calls"
    calls_path.write_text("")
    with open_runner(directory, tasks) as runner:
        for task in tasks:
            runner.run_task(task)
    return set(calls_path.read_text().split())


def read_outputs(directory):
    return {path.name: path.read_text() for path in directory.glob("*.txt")}


@pytest.mark.parametrize("seed", range(5))
def test_changed_setting_repeats_exactly_the_task_and_its_dependents(tmp_path, seed):
    rng = random.Random(seed)
    task_count = 8
    input_indices = [rng.sample(range(index), min(index, rng.randrange(3))) for index in range(task_count)]

    def declare_tasks(values):
        tasks = []
        for index, value in enumerate(values):
            tasks.append(declare_task(str(index), value, *(tasks[other] for other in input_indices[index])))
        return tasks

    values = [1] * task_count
    assert len(run_tasks(tmp_path / "out", declare_tasks(values))) == task_count
    assert run_tasks(tmp_path / "out", declare_tasks(values)) == set()
    changed_index = rng.randrange(task_count)
    values[changed_index] = 5
    expected_indices = {changed_index}
    for index in range(task_count):
        if expected_indices.intersection(input_indices[index]):
            expected_indices.add(index)
    assert run_tasks(tmp_path / "out", declare_tasks(values)) == set(map(str, expected_indices))
    run_tasks(tmp_path / "fresh", declare_tasks(values))
    assert read_outputs(tmp_path / "out") == read_outputs(tmp_path / "fresh")


def test_outputs_of_a_task_that_left_the_graph_are_deleted(tmp_path):
    run_tasks(tmp_path / "out", [declare_task("first", 1), declare_task("second", 2)])
    run_tasks(tmp_path / "out", [declare_task("first", 1)])
    assert read_outputs(tmp_path / "out") == {"first.txt": "1"}


def test_interrupted_task_is_not_taken_for_its_earlier_version(tmp_path):
    run_tasks(tmp_path / "out", [declare_task("task", 1)])
    with pytest.raises(KeyboardInterrupt):
        run_tasks(tmp_path / "out", [declare_task("task", -1)])
    assert run_tasks(tmp_path / "out", [declare_task("task", 1)]) == {"task"}
    assert read_outputs(tmp_path / "out") == {"task.txt": "1"}


def test_model_is_kept_until_its_replacement_exists(tmp_path):
    model_path = tmp_path / "out/models/network.txt"
    training = declare_task("train", 1, file="models/network.txt")
    run_tasks(tmp_path / "out", [training, declare_task("score", 0, training)])
    with pytest.raises(UserError, match="the training failed"):
        run_tasks(tmp_path / "out", [Task("train", "train", fail_before_writing)])
    assert model_path.read_text() == "1"
    assert read_outputs(tmp_path / "out") == {}
    run_tasks(tmp_path / "out", [])
    assert run_tasks(tmp_path / "out", [training]) == set()
    run_tasks(tmp_path / "out", [declare_task("train", 2, file="models/network.txt")])
    assert model_path.read_text() == "2"


def test_two_runs_cannot_share_a_directory(tmp_path):
    with open_runner(tmp_path / "out", []), pytest.raises(UserError, match="another run"):
        run_tasks(tmp_path / "out", [])


def test_two_tasks_with_one_name_are_an_error():
    with pytest.raises(ValueError, match="two tasks have the name 'task'"):
        TaskGraph([declare_task("task", 1), declare_task("task", 2)])
