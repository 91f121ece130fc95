import pytest

from higgsjet.pipeline import code_dependencies


@pytest.fixture
def edit_source(monkeypatch):
    """Return a function that makes the cache keys see an edit to source files, given relative to the package."""
    edited_paths = set()
    compute_checksum = code_dependencies._compute_source_checksum

    def mark_edited(*names):
        paths = [code_dependencies.PACKAGE_ROOT / name for name in names]
        assert all(path.is_file() for path in paths)
        edited_paths.update(paths)
        code_dependencies.compute_code_digest.cache_clear()

    monkeypatch.setattr(
        code_dependencies,
        "_compute_source_checksum",
        lambda path: "edited" if path in edited_paths else compute_checksum(path),
    )
    yield mark_edited
    code_dependencies.compute_code_digest.cache_clear()
