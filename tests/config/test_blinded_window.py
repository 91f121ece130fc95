"""The window by which the commands that know no regions blind data."""

import numpy as np
import pytest

from higgsjet.config import load_config
from higgsjet.processors.blinding import DataSettings

SAMPLES = {
    "ggh-bb": {"role": "signal"},
    "qcd": {"role": "background"},
    "data": {"role": "data", "files": "data.root"},
}
MASSES = np.array([99, 100, 109, 125, 139, 150, 151, 500])


@pytest.mark.parametrize(
    ("blind", "expected_masses"),
    [
        ({}, [125]),
        ({"pt": [0, 600]}, [125]),
        ({"msd": [100, 150]}, [100, 109, 125, 139, 150]),
        ({"FatJet_msoftdrop": [120, None]}, [125, 139, 150, 151, 500]),
    ],
)
def test_widest_window_spans_the_regions_windows_in_the_soft_drop_mass(blind, expected_masses):
    config = load_config(
        "demo",
        figures=[],
        search=None,
        regions={"signal": {"blind": blind}},
        samples=SAMPLES,
        taggers=["beta3"],
        selection={"b_tag": None},
    )
    is_blinded = DataSettings(window=config.widest_blinded_window).compute_blinding_mask([MASSES])
    assert MASSES[is_blinded].tolist() == expected_masses
