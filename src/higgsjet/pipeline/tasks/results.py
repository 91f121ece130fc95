"""Writing `results.json` from the parts that the tasks of the fit stage return."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt
from typing import Any

from pydantic import ValidationError

from higgsjet.errors import UserError
from higgsjet.files import write_text
from higgsjet.pipeline.selection_output import SelectedSample, SelectionOutput
from higgsjet.pipeline.task import TaskContext
from higgsjet.results import CutflowRow, Results, SkippedFile, TaggerResult, Trial


@dataclass(frozen=True)
class ResultSettings:
    luminosity: float
    skipped_files: list[SkippedFile]
    """The files that were skipped before the selection."""
    notes: list[str]
    trial: Trial | None = None


def _build_cutflow(sample: SelectedSample) -> list[CutflowRow]:
    return [
        CutflowRow(
            cut=cut, events=count, expected=sample.scale * weight_sum, expected_error=sample.scale * sqrt(square_sum)
        )
        for cut, (count, weight_sum, square_sum) in sample.summary.cutflow.items()
    ]


def _merge_values(first: Any, second: Any) -> Any:
    """Return two JSON values as one: objects are merged by key, and lists are concatenated."""
    if isinstance(first, dict):
        return first | {key: _merge_values(first.get(key), value) for key, value in second.items()}
    return first + second if isinstance(first, list) else second


def write_results(
    context: TaskContext, settings: ResultSettings, selection: SelectionOutput, parts: Mapping[str, dict[str, Any]]
) -> None:
    """Write `results.json`. Raise `UserError` if a required number could not be measured."""
    values = {
        "luminosity": settings.luminosity,
        "cutflow": {name: _build_cutflow(sample) for name, sample in selection.samples.items()},
        "taggers": {},
        "significance": {},
        "eft": {},
        "skipped": [*settings.skipped_files, *selection.skipped_files],
        "notes": settings.notes,
        "trial": settings.trial,
    }
    for part in parts.values():
        values = _merge_values(values, part)
    try:
        results = Results.model_validate(values)
    except ValidationError as error:  # a part was stored as JSON, which has null for NaN
        field_path = ".".join(str(key) for key in error.errors()[0]["loc"] if key != TaggerResult.__name__)
        raise UserError(f"there are too few simulated events to measure {field_path}: use more") from None
    write_text(context.reserve_output("results.json"), results.model_dump_json(indent=1))
