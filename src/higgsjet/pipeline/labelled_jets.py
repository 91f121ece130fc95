"""Samples from data sets with one labelled jet in each row, which have no b-tag and usually no cross-section."""

from collections.abc import Mapping, Sequence
from typing import Any

from higgsjet.analysis.selections.kinds import Selection
from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.pipeline.metadata_cache import FileMetadata
from higgsjet.processors.io.metadata import InputFile
from higgsjet.settings import validate_settings

MAX_LISTED_LABELS = 10


def _get_classes(file: FileMetadata) -> tuple[tuple[str, ...], ...] | None:
    """Return the labels of each class of jets in `file`, or None if it does not hold labelled jets."""
    return file.classes if isinstance(file, InputFile) else None


def drop_truth_b_tag(selection: Selection) -> Selection:
    """Return a selection of one jet without the truth's b-tag, which labelled jets lack. Any other is unchanged."""
    return selection.model_copy(update={"b_tag": None}) if selection.uses_truth and selection.is_one_jet else selection


def adapt_to_labelled_jets(config: Config, files: Mapping[str, Sequence[FileMetadata]]) -> tuple[Config, list[str]]:
    """Return `config` without what labelled jets cannot support, and notes for the report.

    It is unchanged unless all samples hold labelled jets.
    """
    all_files = [file for sample_files in files.values() for file in sample_files]
    if len(files) < len(config.samples) or any(_get_classes(file) is None for file in all_files):
        return config, []
    changes: dict[str, Any] = {}
    notes = []
    selection = drop_truth_b_tag(config.selection)
    if selection is not config.selection:
        changes["selection"] = selection
        notes.append("labelled jets come without B hadrons, so no b-tag is applied")
    if not any(sample.cross_section for sample in config.samples.values()):
        changes["normalised"] = False
    return validate_settings(Config, dict(config) | changes, "with labelled jets"), notes


def check_labels(config: Config, sample_name: str, files: Sequence[FileMetadata]) -> None:
    """Raise `UserError` if a sample without `labels` would mix jets of several classes."""
    classes = [labels for file in files for labels in _get_classes(file) or ()]
    if classes and not config.samples[sample_name].labels and not set.intersection(*map(set, classes)):
        examples = list(dict.fromkeys(labels[0] for labels in classes if labels))[:MAX_LISTED_LABELS]
        raise UserError(
            f"the files of {sample_name} hold jets of several classes: set samples.{sample_name}.labels, "
            f"from {', '.join(examples)}"
        )


def have_common_jets(config: Config, file: FileMetadata, *sample_names: str) -> bool:
    """Return whether these samples would take the same events from a `file` that they all name."""
    classes = _get_classes(file)
    if classes is None:
        return True
    requested_labels = [set(config.samples[name].labels or ()) for name in sample_names]
    return any(
        all(not requested or not requested.isdisjoint(labels) for requested in requested_labels) for labels in classes
    )


def drop_other_classes(config: Config, sample_name: str, files: list[FileMetadata]) -> list[FileMetadata]:
    """Return `files` without those whose jets all lack the sample's labels, unless that would leave none."""
    return [file for file in files if have_common_jets(config, file, sample_name)] or files
