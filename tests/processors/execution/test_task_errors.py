"""Which failures of a task are retried, blamed on its file, or raised unchanged."""

import io
from types import SimpleNamespace

import pytest
import toy
import uproot

from higgsjet.errors import UnreadableFileError, UserError
from higgsjet.processors.execution.runner import run_processor
from higgsjet.processors.execution.task_errors import ProcessorError, call_with_file_errors, mark_processor_errors
from higgsjet.processors.execution.worker_checks import WorkersKilledError
from higgsjet.processors.io import open_file
from higgsjet.processors.io.chunks import ChunkSpec
from higgsjet.processors.io.readers import TreeReader

URL = "root://server//a.root"


class DisconnectedStream(io.BytesIO):
    def read(self, _size=-1):
        raise OSError("Operation expired")


@pytest.fixture(autouse=True)
def immediate_retry(monkeypatch):
    monkeypatch.setattr(open_file, "RETRY_DELAYS_SECONDS", (0,))


def create_task_that_fails_once(failing_function):
    pending_failures = [failing_function]

    def run_task():
        with mark_processor_errors(URL):
            return pending_failures.pop()() if pending_failures else "done"

    return run_task


def test_retries_lazy_read_that_fails_in_the_processor():
    task = create_task_that_fails_once(lambda: uproot.open(DisconnectedStream()))
    assert call_with_file_errors(URL, task) == "done"


def test_does_not_retry_failed_write(tmp_path):
    task = create_task_that_fails_once((tmp_path / "missing/file").touch)
    with pytest.raises(UserError, match="while processing"):
        call_with_file_errors(URL, task)


def test_bug_in_processor_keeps_its_cause():
    with pytest.raises(ProcessorError, match=URL) as error:
        call_with_file_errors(URL, create_task_that_fails_once(lambda: 1 / 0))
    assert isinstance(error.value.__cause__, ZeroDivisionError)


def test_failure_before_processing_is_blamed_on_the_file():
    with pytest.raises(UnreadableFileError, match=f"{URL}: Operation expired"):
        call_with_file_errors(URL, DisconnectedStream().read)


def test_error_names_the_file_that_kills_workers():
    def map_until_killed(function, argument_tuples):
        yield {}
        raise WorkersKilledError

    executor = SimpleNamespace(
        map=map_until_killed, should_use_workers=lambda is_long: True, thread_count=1, max_calls_per_task=1
    )
    chunks = [ChunkSpec("sample", f"{name}.root", "", 0, 1, "", 1, (), False, False) for name in "abc"]
    with pytest.raises(UserError, match=r"workers keep dying on b\.root.*chunk_size"):
        run_processor(None, chunks, executor, print)


@pytest.mark.parametrize("method", ["__init__", "read_columns"])
def test_memory_error_is_raised_and_not_skipped_as_a_damaged_file(toys, monkeypatch, method):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(TreeReader, method, raise_memory_error)
    with pytest.raises(MemoryError) as error:
        toy.run_analysis(until="select", skip_bad_files=True)
    assert "damaged" not in str(error.value)
