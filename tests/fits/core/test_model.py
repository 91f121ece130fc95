"""The names that a model gives to its parameters and processes."""

import doctest

from higgsjet.fits.core import model


def test_docstring_example_passes():
    assert doctest.testmod(model) == (0, 1)


def test_different_names_give_different_labels():
    name_lists = [("a b", "c"), ("a", "b c"), ("a%20b", "c"), ("a b c",), ("a", "b", "c"), ("", "a b c")]
    assert len({model.format_label("QCD", *names) for names in name_lists}) == len(name_lists)
