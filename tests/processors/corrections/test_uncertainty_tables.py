"""The fast evaluation of jet energy uncertainty sources, against correctionlib."""

import correctionlib
import numpy as np
import pytest

from higgsjet.processors.corrections.lookups import Clamp, load_correction_file
from higgsjet.processors.corrections.uncertainty_tables import UncertaintyTable


@pytest.mark.slow
def test_every_source_equals_correctionlib(reference):
    path = str(reference / "cms/jet_jerc_Summer22_V3.json.gz")
    file = load_correction_file(path)
    corrections = correctionlib.CorrectionSet.from_file(path)
    tables = {name: file.load_function(name, Clamp.CONSTANTS) for name in file.texts if "_MC_" in name}
    tables = {name: table for name, table in tables.items() if isinstance(table, UncertaintyTable)}
    assert len(tables) > 20
    rng = np.random.default_rng(1)
    for name, table in tables.items():
        eta = np.append(rng.uniform(-5.4, 5.4, 2000), rng.choice(table.eta_edges[:-1], 200))
        pt = np.append(np.exp(rng.uniform(0, 9.5, 2000)), rng.choice(table.pt_edges, 200))
        np.testing.assert_allclose(table(eta, pt), corrections[name].evaluate(eta, pt), rtol=1e-13, atol=1e-16)
