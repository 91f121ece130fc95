import pytest

from higgsjet.config import load_config


@pytest.fixture
def load_text(tmp_path):
    """Return a function that writes YAML text to config.yaml, and loads it."""

    def write_and_load(text, encoding="utf-8"):
        path = tmp_path / "config.yaml"
        path.write_bytes(text.encode(encoding))
        return load_config(path)

    return write_and_load
