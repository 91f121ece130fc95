"""Running a graph of tasks, each only if its cache key has changed."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from pydantic import TypeAdapter, ValidationError

from higgsjet.fingerprint import compute_digest, get_package_versions
from higgsjet.pipeline.cache_key import compute_cache_key
from higgsjet.pipeline.store import ArtifactStore, Manifest
from higgsjet.pipeline.task import Task, TaskContext
from higgsjet.processors.execution.executor import Executor


class TaskResult(NamedTuple):
    value: Any
    digest: str
    """What the keys of dependent tasks are derived from."""


class TaskGraph:
    """Tasks in an order in which each follows its inputs."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks: dict[str, Task] = {}
        self.dependents: dict[Task, list[Task]] = {}
        for task in tasks:
            self._add_task(task)

    def _add_task(self, task: Task) -> None:
        if task in self.dependents:
            return
        self.dependents[task] = []
        for input_task in (*task.iter_inputs(), *task.optional_inputs):
            self._add_task(input_task)
            self.dependents[input_task].append(task)
        if self.tasks.setdefault(task.name, task) is not task:
            raise ValueError(f"two tasks have the name {task.name!r}")

    def list_required_tasks(self, targets: Iterable[Task]) -> list[Task]:
        """Return `targets` and all tasks that they need, in the graph's order."""
        required_tasks = set(targets)
        for task in reversed(self.tasks.values()):
            if task in required_tasks:
                required_tasks.update(task.iter_inputs())
        return [task for task in self.tasks.values() if task in required_tasks]

    def list_dependent_tasks(self, task: Task) -> list[Task]:
        """Return all tasks that are computed from `task`, directly or not, the last one first."""
        affected_tasks = set(self.dependents[task])
        for other_task in self.tasks.values():
            if other_task in affected_tasks:
                affected_tasks.update(self.dependents[other_task])
        return [other_task for other_task in reversed(self.tasks.values()) if other_task in affected_tasks]


class GraphRunner:
    """Runs the tasks of `graph` in a locked `store`. An output never outlives a change to one of its inputs."""

    def __init__(self, graph: TaskGraph, store: ArtifactStore, executor: Executor, seed: int) -> None:
        self.graph = graph
        self.store = store
        self.executor = executor
        self.seed = seed
        self.results: dict[Task, TaskResult] = {}

    def discard_obsolete_outputs(self) -> None:
        """Delete the outputs of tasks that have left the graph, have other inputs, or were interrupted."""
        self.store.discard_other_tasks(self.graph.tasks)
        for task in self.graph.tasks.values():
            manifest = self.store.manifests.get(task.name)
            if manifest is None:
                self._discard_tasks([task])
            elif manifest.inputs != _list_input_names(task):
                self._discard_tasks([*self.graph.list_dependent_tasks(task), task])

    def _discard_tasks(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            self.store.discard_outputs(task.name, keep_files=task.is_incremental)

    def discard_pending_tasks(self, tasks: Iterable[Task]) -> None:
        """Delete the stored outputs of those `tasks` that this runner has not reached, and of their dependents."""
        for task in tasks:
            if task not in self.results:
                self._discard_tasks([*self.graph.list_dependent_tasks(task), task])

    def run_task(self, task: Task) -> TaskResult:
        """Return the result of `task`, after running it and its inputs where they are stale."""
        if task not in self.results:
            for input_task in task.iter_inputs():
                self.run_task(input_task)
            self.results[task] = self._run_cached_task(task) if task.is_cached else self._run_uncached_task(task)
        return self.results[task]

    def _run_uncached_task(self, task: Task) -> TaskResult:
        value = self._call_function(task, TaskContext(task.name, self.store, self.executor))
        return TaskResult(value, compute_cache_key(value) if hasattr(value, "cache_identity") else self._get_key(task))

    def _run_cached_task(self, task: Task) -> TaskResult:
        key = self._get_key(task)
        adapter = _build_adapter(get_type_hints(task.function)["return"])
        if not self._is_current(task, key, adapter):
            self._discard_tasks([*self.graph.list_dependent_tasks(task), task])
            context = TaskContext(task.name, self.store, self.executor)
            value = self._call_function(task, context)
            manifest = Manifest(
                key=key,
                inputs=_list_input_names(task),
                seed=self.seed,
                versions=get_package_versions(),
                outputs={context.index.get_name(path): path.stat().st_size for path in context.output_paths},
                details=json.loads(adapter.dump_json(value)),
            )
            self.store.save_manifest(task.name, manifest)
        # A new value goes through JSON too, so that a rerun equals a fresh run.
        details = self.store.manifests[task.name].details
        return TaskResult(adapter.validate_python(details), compute_digest(key, details))

    def _is_current(self, task: Task, key: str, adapter: TypeAdapter[Any]) -> bool:
        manifest = self.store.manifests.get(task.name)
        if manifest is None or manifest.key != key or not self.store.verify_outputs(manifest):
            return False
        try:
            value = adapter.validate_python(manifest.details)
        except ValidationError:
            return False
        return not hasattr(value, "is_current") or value.is_current()

    def _get_key(self, task: Task) -> str:
        input_digests = self._map_inputs(task, "digest")
        optional_keys = [manifest.key for manifest in self._list_optional_manifests(task)]
        return compute_cache_key(task.function, task.settings, input_digests, optional_keys)

    def _call_function(self, task: Task, context: TaskContext) -> Any:
        arguments = self._map_inputs(task, "value")
        if task.optional_inputs:
            manifests = self._list_optional_manifests(task)
            arguments["stored_files"] = [name for manifest in manifests for name in manifest.outputs]
        return task.function(context, task.settings, **arguments)

    def _list_optional_manifests(self, task: Task) -> list[Manifest]:
        manifests = self.store.manifests
        return [manifests[input_task.name] for input_task in task.optional_inputs if input_task.name in manifests]

    def _map_inputs(self, task: Task, attribute: str) -> dict[str, Any]:
        """Return `task.inputs` with each task replaced by that `attribute` of its `TaskResult`."""

        def resolve_input(value: Task | Mapping[Any, Task]) -> Any:
            if isinstance(value, Task):
                return getattr(self.results[value], attribute)
            return {key: resolve_input(input_task) for key, input_task in value.items()}

        return {name: resolve_input(value) for name, value in task.inputs.items()}


@cache
def _build_adapter(return_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(return_type)


def _list_input_names(task: Task) -> list[str]:
    return [input_task.name for input_task in (*task.iter_inputs(), *task.optional_inputs)]
