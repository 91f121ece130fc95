"""Runs independent fits, such as toys, scan points and impacts, as batched tasks of an executor."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Protocol, TypeVar

import numpy as np

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

SECONDS_PER_BATCH = 0.5
"""The work in one task. It is long against the executor's overhead, and short enough to balance the workers."""


class TaskExecutor(Protocol):
    """The part of `processors.execution.executor.Executor` that the fits use."""

    def map(
        self, function: Callable[..., ResultT], argument_tuples: Iterable[tuple[Any, ...]], estimated_seconds: float
    ) -> Iterator[ResultT]:
        """Yield `function(*arguments)` for each of `argument_tuples`, in order."""


def _run_batch(function: Callable[[ItemT], ResultT], items: Sequence[ItemT]) -> list[ResultT]:
    return [function(item) for item in items]


@dataclass(frozen=True)
class TaskRunner:
    """Maps a function over items on `executor`, or in this process if that is None."""

    executor: TaskExecutor | None = None
    planned_seconds: float = 0.0
    """The estimated CPU time of all calls of `map`, which can be worth starting workers for when none alone is."""

    def map(
        self, function: Callable[[ItemT], ResultT], items: Iterable[ItemT], seconds_per_item: float | None = None
    ) -> list[ResultT]:
        """Return `function(item)` for each of `items`, in order. An exception of `function` is raised here.

        Args:
            function: It is pickled once and unpickled once on each worker, so bind large shared arguments to it with
                `functools.partial`. Its result must depend only on its item: give each toy one of `spawn_seeds`.
            seconds_per_item: The estimated CPU time of one call, which sets the batch size and decides whether workers
                are started. None measures it on the first item, in this process.
        """
        pending_items = list(items)
        if self.executor is None or len(pending_items) < 2:
            return _run_batch(function, pending_items)
        results = []
        if seconds_per_item is None:
            start_time = time.thread_time()
            results.append(function(pending_items.pop(0)))
            seconds_per_item = time.thread_time() - start_time
        total_seconds = seconds_per_item * len(pending_items)
        batch_count = min(int(total_seconds / SECONDS_PER_BATCH), len(pending_items))
        if batch_count < 2:
            return results + _run_batch(function, pending_items)
        batch_size = len(pending_items) // batch_count
        batches = [(pending_items[start : start + batch_size],) for start in range(0, len(pending_items), batch_size)]
        estimated_seconds = max(total_seconds, self.planned_seconds)
        batch_results = self.executor.map(partial(_run_batch, function), batches, estimated_seconds)
        return results + list(chain.from_iterable(batch_results))


IN_PROCESS = TaskRunner()


def spawn_seeds(seed: int | Sequence[int], count: int) -> list[np.random.SeedSequence]:
    """Return `count` independent seeds for `np.random.default_rng`, so that no result depends on the batching."""
    return np.random.SeedSequence(seed).spawn(count)
