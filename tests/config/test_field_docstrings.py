"""The settings' docstrings, against those that pydantic reads."""

from pydantic._internal._docs_extraction import extract_docstrings_from_cls

from higgsjet.config.field_docstrings import get_field_docstring
from higgsjet.settings import Settings


def iter_subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from iter_subclasses(subclass)


def test_docstrings_equal_those_from_the_syntax_tree():
    classes = {cls for cls in iter_subclasses(Settings) if cls.__module__.startswith("higgsjet.")}
    assert len(classes) > 30
    for cls in classes:
        expected = extract_docstrings_from_cls(cls, use_inspect=True)
        keys = cls.model_fields.keys() & vars(cls).get("__annotations__", {})
        assert {key: get_field_docstring(cls, key) for key in keys} == {key: expected.get(key, "") for key in keys}
