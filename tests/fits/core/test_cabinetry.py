"""cabinetry opens and fits every kind of workspace that a run writes."""

import json

import awkward as ak
import numpy as np
import pyhf
import pytest
import toy

from higgsjet.fits.likelihood import Likelihood

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
SEARCH_SETTINGS = {
    "pt_edges": [450, 1200],
    "efficiencies": [0.4, 0.1],
    "order": [1, 0],
    "mass_range": [85, 165],
    "mass_bins": 5,
    "toys": 10,
    "replicas": 5,
    "scan_masses": [],
    "strengths": {"H": "sig"},
    "cross_sections": {"edges": [300, 2000]},
}
EFT_SETTINGS = {
    "points": 11,
    "pt_edges": [450, 550],
    "boosted_pt": 550,
    "projections": [{"luminosity": 300, "inclusive_error": 0.1}],
}
IS_LAST_COPY_FLAG = 1 << 13


def write_signal_with_eft_weights(path, events):
    """Write `events` with a generated Higgs boson at the jet's pT, and with EFT weights that grow with that pT."""
    pt = events["FatJet"].pt
    higgs = {"pt": pt, "eta": 0.0, "phi": 0.0, "mass": 125.0, "pdgId": 25, "statusFlags": IS_LAST_COPY_FLAG}
    pt_ratio = np.asarray(pt[:, 0]) / 450
    weights = {"EFTWeight_tg": 3 * pt_ratio, "EFTWeight_gg": 3 * pt_ratio**3, "Generator_binvar": 450 * pt_ratio}
    toy.write_events(path, events | weights | {"GenPart": ak.zip(higgs)})


def assert_cabinetry_finds_same_minimum(path):
    import cabinetry

    model, data = cabinetry.model_utils.model_and_data(cabinetry.workspace.load(path))
    config = model.config
    likelihood = Likelihood(json.loads(path.read_text()))
    # A scan fixes the three EFT terms together, and one pT bin cannot distinguish them.
    fixed_values = {name: 0.0 for name in ("kappa_t_kappa_g", "kappa_g2") if name in likelihood.index}
    best_fit = likelihood.fit(likelihood.data, fixed_values)

    start = config.suggested_init()
    start[config.poi_index] += 0.2
    is_fixed = config.suggested_fixed()
    for name, value in fixed_values.items():
        index = config.par_slice(name).start
        start[index] = value
        is_fixed[index] = True
    cabinetry_fit = cabinetry.fit.fit(model, data, init_pars=start, fix_pars=is_fixed, strategy=1, tolerance=1e-3)
    poi_index = likelihood.at(config.poi_name)
    expected = pytest.approx(best_fit.values[poi_index], abs=0.02 * best_fit.compute_error(poi_index))
    assert cabinetry_fit.bestfit[config.poi_index] == expected, path.name


def test_cabinetry_fits_every_workspace_of_run(toys, tmp_path):
    write_signal_with_eft_weights("sig.root", toys["sig"])
    samples = toy.DATA | toy.make_background_sample("bkg.root", 3000 / toy.EVENTS_PER_PB)
    samples["sig"] = {"role": "signal", "files": "sig.root", "cross_section": 100 / toy.EVENTS_PER_PB}
    toy.run_analysis(samples, search=SEARCH_SETTINGS, eft=EFT_SETTINGS, k_fold=True, collisions={"unblind": True})
    paths = sorted(tmp_path.glob("out/workspaces/*.json"))
    kinds = {path.stem.split("-")[0] for path in paths}
    assert kinds == {"baseline", "FatJet_mine", "eft", "search", "expected", "measured"}
    try:
        for path in paths:
            assert_cabinetry_finds_same_minimum(path)
    finally:
        pyhf.set_backend("numpy", "scipy")  # cabinetry switches pyhf to Minuit
