"""The part that the `jets` and `score` commands share: processing many files into one Parquet table."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from higgsjet.errors import UserError
from higgsjet.files import PathLike
from higgsjet.garbage_collection import raise_gc_threshold
from higgsjet.outputs import check_output, record_output
from higgsjet.processors.blinding import DataSettings
from higgsjet.processors.execution.executor import Executor
from higgsjet.processors.execution.runner import run_processor
from higgsjet.processors.io.chunks import ChunkSpec
from higgsjet.processors.io.file_lists import expand_file_names
from higgsjet.processors.io.metadata import InputFile, check_files
from higgsjet.processors.io.open_file import keep_files_open
from higgsjet.processors.jet_table import DATA
from higgsjet.processors.shards import join_tables
from higgsjet.progress import show_progress

SIMULATION = "simulation"
LABELLED_JETS = "labelled jets"
logger = logging.getLogger(__name__)


def get_dataset_name(file: InputFile) -> str:
    """Return the name by which a processor tells data, simulated events and labelled jets apart."""
    if not file.is_simulated:
        return DATA
    return SIMULATION if file.classes is None else LABELLED_JETS


def _read_input_files(files: Sequence[PathLike], executor: Executor) -> list[InputFile]:
    """Return the metadata of the files that have events, since only those need branches.

    If there are none, the first file is returned, and gives the table its columns.
    """
    paths = expand_file_names([files] if isinstance(files, str | Path) else files)
    input_files = check_files(paths, executor)
    return [file for file in input_files if file.entries] or input_files[:1]


def write_joined_table(
    files: Sequence[PathLike],
    out: PathLike,
    *,
    progress_label: str,
    executor: Executor,
    blinding: DataSettings,
    validate_inputs: Callable[[list[InputFile]], None],
    split_file: Callable[[str, InputFile], list[ChunkSpec]],
    build_processor: Callable[[Path], Any],
) -> int:
    """Run a processor on `files`, join its tables into `out`, and return the number of rows.

    `split_file` returns at least one chunk for a data set's name and a file.
    `build_processor` takes the directory into which the processor must write one table for each chunk.
    """
    if not files:
        raise UserError("no files were given")
    with executor, keep_files_open(), raise_gc_threshold():
        input_files = _read_input_files(files, executor)
        validate_inputs(input_files)
        output_path = check_output(out, (".parquet", ".pq"))
        if not blinding.unblind and not all(file.is_simulated for file in input_files):
            logger.warning("data with a soft-drop mass of %g to %g GeV is blinded", *blinding.window)
        chunks = [chunk for file in input_files for chunk in split_file(get_dataset_name(file), file)]
        with TemporaryDirectory(dir=output_path.parent, prefix=".higgsjet-") as directory_name:
            chunk_directory = Path(directory_name)
            try:
                executor.require_shared_paths(chunk_directory, [file.path for file in input_files])
                with show_progress(progress_label, sum(map(len, chunks))) as progress_bar:
                    run_processor(build_processor(chunk_directory), chunks, executor, progress_bar.advance)
            finally:
                executor.close()  # otherwise workers could still write into the directory while it is deleted
            row_count = join_tables([chunk_directory / chunk.shard_name for chunk in chunks], output_path)
    record_output(output_path)
    return row_count
