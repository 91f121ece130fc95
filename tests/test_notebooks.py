"""Every notebook runs, and shows its tables and figures."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    """Return the directory in which the notebooks share their simulated events."""
    return tmp_path_factory.mktemp("notebooks")


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_shows_its_figures(path, working_directory):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": working_directory}}).execute()
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        mime_types = {mime_type for output in cell.outputs for mime_type in output.get("data", {})}
        last_line = cell.source.splitlines()[-1]
        assert ("image/png" in mime_types) is last_line.startswith("pipeline.figure")
        assert ("text/html" in mime_types) >= last_line.startswith(("results", "pipeline.run", "pipeline.inspect"))
        assert "Traceback" not in str(cell.outputs)
