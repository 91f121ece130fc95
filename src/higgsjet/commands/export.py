"""The `export` command."""

from pathlib import Path

from higgsjet.errors import UserError
from higgsjet.files import PathLike, write_atomically
from higgsjet.models.export import convert_to_onnx
from higgsjet.models.runtime import is_onnx
from higgsjet.models.store import load_model, read_card
from higgsjet.outputs import check_output, record_output


def export(model: PathLike, out: PathLike) -> None:
    """Write a trained network as ONNX, with its selection and the names of its inputs.

    Args:
        model: A `.keras` file from a run's `models` directory.
        out: The ONNX file to write.

    Examples:
        >>> export("runs/mine/models/lund-cnn.keras", "lund-cnn.onnx")
    """
    model_path = Path(model)
    if is_onnx(model_path):
        raise UserError(f"{model} is ONNX already: give a .keras file from a run's models directory")
    card = read_card(model_path)
    output_path = check_output(out, (".onnx",))
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(convert_to_onnx(load_model(model_path), card.model_dump_json()))
    record_output(output_path)
