"""`TaskRunner`, with an executor that pickles each task as Dask does."""

import pickle
from functools import partial

import numpy as np
import pytest
from search_helpers import build_search, update_settings
from toy_search import SMALL, Toy

from higgsjet.fits.core import task_runner
from higgsjet.fits.core.task_runner import TaskRunner
from higgsjet.fits.search.run import run_search
from higgsjet.pipeline.fit_methods.search import get_search_class


class PicklingExecutor:
    def __init__(self):
        self.batch_sizes = []

    def map(self, function, argument_tuples, estimated_seconds):
        for (items,) in argument_tuples:
            self.batch_sizes.append(len(items))
            yield pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(function))(items)))


@pytest.mark.parametrize(("seconds_per_item", "batch_sizes"), [(0.01, []), (0.2, [2] * 5), (60, [1] * 10)])
def test_items_are_batched_by_their_time_and_keep_their_order(seconds_per_item, batch_sizes):
    executor = PicklingExecutor()
    assert TaskRunner(executor).map(np.negative, range(10), seconds_per_item) == list(range(0, -10, -1))
    assert executor.batch_sizes == batch_sizes


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bands", "pass-fail"])
def test_search_gives_the_same_output_as_tasks(monkeypatch, method):
    monkeypatch.setattr(task_runner, "SECONDS_PER_BATCH", 1e-9)
    settings = update_settings(SMALL, method=method)
    search = build_search(Toy(settings))
    arguments = {"toy": search.templates}, search.metadata, settings
    run_method = partial(run_search, *arguments, seed=1, luminosity=1, search_class=get_search_class(settings))
    executor = PicklingExecutor()
    actual = run_method(runner=TaskRunner(executor))
    expected = run_method()
    assert len(executor.batch_sizes) > 2 * SMALL.toys
    assert actual.result == expected.result
    assert actual.workspaces == expected.workspaces
