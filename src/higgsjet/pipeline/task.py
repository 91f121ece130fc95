"""One step of a run, and the context in which it writes its files."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from higgsjet.pipeline.store import ArtifactStore
from higgsjet.processors.execution.executor import Executor

Stage = Literal["simulate", "select", "train", "score", "histogram", "fit", "explain", "report"]


@dataclass(frozen=True, eq=False)
class Task:
    """A function with its own settings and its input tasks.

    The function is called as `function(context, settings, **inputs)`, with each input task replaced by its return
    value. Its cache key is derived from those values and from the code that the function imports. The return value
    is stored as JSON, by its type annotation. If it has a method `is_current`, that can reject a stored value.
    """

    name: str
    stage: Stage
    function: Callable[..., Any]
    settings: Any = None
    inputs: Mapping[str, "Task | Mapping[Any, Task]"] = field(default_factory=dict)
    """By argument name. A mapping of tasks becomes a mapping of their return values."""
    expected_outputs: Sequence[str] = ()
    """Files that it will write, so that a user's file at one of these paths stops the run before any long work."""
    is_cached: bool = True
    """False for a cheap task that runs every time. If its return value has a `cache_identity`, only a change in that
    makes the dependent tasks stale."""
    is_incremental: bool = False
    """Whether its files outlive a change of its key, for the function to reuse or delete one by one."""
    optional_inputs: Sequence["Task"] = ()
    """Tasks that are not run for its sake. Its function gets the stored files of those that are finished."""

    def iter_inputs(self) -> Iterator["Task"]:
        """Yield each required input task."""
        for value in self.inputs.values():
            yield from [value] if isinstance(value, Task) else value.values()


class TaskContext:
    """A running task's access to the executor and to its own files."""

    def __init__(self, task_name: str, store: ArtifactStore, executor: Executor) -> None:
        self.task_name = task_name
        self.executor = executor
        self.directory = store.directory
        self.index = store.index
        self.output_paths: dict[Path, None] = {}
        """An ordered set of the files that the task's manifest will list."""
        self._store = store

    def reserve_output(self, name: str) -> Path:
        """Return the path at which to write the output `name`. Raise `UserError` if a user's file is there."""
        path = self.directory / name
        self._reserve_paths({path: ()}, is_for_workers=False)
        return path

    def reserve_worker_outputs(self, sources_by_path: Mapping[Path, Sequence[Path]]) -> None:
        """Reserve files that workers will write. Each is deleted later with any of its sources."""
        self._reserve_paths(sources_by_path, is_for_workers=True)

    def _reserve_paths(self, sources_by_path: Mapping[Path, Sequence[Path]], is_for_workers: bool) -> None:
        self._store.remove_manifest(self.task_name)  # a model's manifest is valid up to this point
        self.index.reserve_paths(self.task_name, sources_by_path, is_for_workers)
        self.track_files(sources_by_path)

    def reuse_output(self, path: Path, validate_content: Callable[[Path], bool]) -> bool:
        """Return whether an intact file from an earlier run is at `path`, and if so make it an output."""
        is_reusable = self.index.verify_file(path, validate_content)
        if is_reusable:
            self.track_files([path])
        return is_reusable

    def track_files(self, paths: Iterable[Path]) -> None:
        """List indexed files in the manifest, so that the task runs again if one is damaged or deleted."""
        self.output_paths |= dict.fromkeys(paths)

    def remove_paths(self, paths: Sequence[Path]) -> None:
        """Delete some of the task's files."""
        self.index.remove_files(map(self.index.get_name, paths))
        for path in paths:
            self.output_paths.pop(path, None)

    def remove_outputs(self, should_remove: Callable[[Path], bool]) -> None:
        """Delete the task's files, from this run or an earlier one, for which `should_remove` is true."""
        paths = [self.directory / name for name in self.index.list_files(self.task_name)]
        self.remove_paths(list(filter(should_remove, paths)))
