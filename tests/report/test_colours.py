"""The palettes that are written out equal matplotlib's."""

from matplotlib import color_sequences
from matplotlib.colors import to_hex

from higgsjet.report.colours import COLOURS, EXTRA_COLOURS, assign_tagger_colours


def test_palettes_equal_matplotlibs():
    assert tuple(map(to_hex, color_sequences["petroff10"])) == COLOURS
    assert sorted(map(to_hex, color_sequences["tab20b"] + color_sequences["tab20c"])) == sorted(EXTRA_COLOURS)


def test_given_colours_are_converted_and_not_used_again():
    colours = assign_tagger_colours("abc", {"a": "teal", "b": COLOURS[0].upper()})
    assert colours == {"baseline": "#000000", "a": "#008080", "b": COLOURS[0], "c": COLOURS[1]}
