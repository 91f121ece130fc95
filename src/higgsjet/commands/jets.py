"""The `jets` command."""

from collections.abc import Sequence
from functools import partial

from higgsjet.analysis.jets import stored
from higgsjet.analysis.jets.clustering import JetSettings
from higgsjet.analysis.substructure.declustering import SoftDropSettings
from higgsjet.commands.joined_table import write_joined_table
from higgsjet.errors import UserError
from higgsjet.files import PathLike
from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.io.chunks import split_into_chunks
from higgsjet.processors.io.metadata import InputFile
from higgsjet.processors.jet_table import JetTableProcessor
from higgsjet.processors.layouts.base import STORED_JET_BRANCHES
from higgsjet.settings import validate_settings


def _resolve_blinding(config: PathLike | None, unblind: bool) -> DataSettings:
    """Return the window of `config`, or the default one. Only `unblind` unblinds, whatever the config says."""
    if not config:
        return DataSettings(unblind=unblind)
    from higgsjet.config import load_config

    return DataSettings(window=load_config(config).widest_blinded_window, unblind=unblind)


def _validate_inputs(input_files: list[InputFile], radius: float) -> None:
    """Raise `UserError` unless every file has the particles to cluster jets of `radius` from."""
    for file in input_files:
        if not file.layout.has_particles:
            raise UserError(f"{file.path} holds no particles to cluster")
        file.require_branches(file.layout.list_required_branches(), "a table of jets")
        has_only_constituents = file.entries and not file.is_full_event and file.classes is None
        if has_only_constituents and radius != stored.RADIUS:
            raise UserError(
                f"{file.path} holds only the particles in jets of radius {stored.RADIUS}, so radius can't be {radius:g}"
            )


def _list_branches(file: InputFile) -> list[str]:
    branch_names = list(file.layout.list_jet_branches(file.is_full_event))
    if not (file.is_simulated and file.is_full_event):
        branch_names += STORED_JET_BRANCHES
    return branch_names


def jets(
    files: Sequence[PathLike],
    out: PathLike,
    *,
    radius: float = 0.8,
    min_pt: float = 200.0,
    unblind: bool = False,
    config: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> int:
    """Write a table with the substructure of every anti-kt jet, with no other selection.

    Args:
        files: Paths, URLs, directories, glob patterns, or text files that list them.
        out: The Parquet file to write.
        radius: The jet radius.
        min_pt: The lowest jet pT, in GeV.
        unblind: Whether to keep the jets in data that have a mass in the blinded window.
        config: The preset or YAML file with that window. None is the default window.
        workers: The number of local worker processes. None is one for each core.
        scheduler: The address of a Dask scheduler to use instead.

    Returns:
        The number of jets.

    Examples:
        >>> jets(["higgs.root"], "jets.parquet", min_pt=450) > 500
        True
    """
    jet_settings = validate_settings(JetSettings, {"radius": radius, "min_pt": min_pt}, "jets")
    blinding = _resolve_blinding(config, unblind)
    return write_joined_table(
        files,
        out,
        progress_label="jets",
        executor=Executor(workers, scheduler),
        blinding=blinding,
        validate_inputs=partial(_validate_inputs, radius=radius),
        split_file=lambda name, file: split_into_chunks(name, [file], None, _list_branches, keep_empty_files=True),
        build_processor=partial(JetTableProcessor, jet_settings, SoftDropSettings(), blinding),
    )
