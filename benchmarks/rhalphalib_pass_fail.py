"""The pass-fail fit of `against_rhalphalib.py`, in rhalphalib. It takes only histograms, and nothing from higgsjet.

OTHER_PYTHON benchmarks/rhalphalib_pass_fail.py INPUT.npz OUTPUT.json
"""

import json
import sys
from pathlib import Path

import numpy as np
import rhalphalib as rl
import ROOT
from rhalphalib_fit import configure_roofit, fit_model, minimise_nll

REGIONS = ("fail", "pass")
PT_CENTRE_FRACTION = 0.3


def compute_coordinates(inputs):
    """Return pT and ρ of each cell, scaled to [0, 1], and the mask of the cells inside the ρ window."""
    pt_edges = inputs["pt_edges"]
    mass_edges = inputs["mass_edges"]
    pt_centres = pt_edges[:-1] + PT_CENTRE_FRACTION * np.diff(pt_edges)
    pt, mass = np.meshgrid(pt_centres, (mass_edges[1:] + mass_edges[:-1]) / 2, indexing="ij")
    min_rho, max_rho = inputs["rho_window"]
    scaled_rho = (2 * np.log(mass / pt) - min_rho) / (max_rho - min_rho)
    return (pt - pt.min()) / np.ptp(pt), scaled_rho.clip(0, 1), (scaled_rho > 0) & (scaled_rho < 1)


def build_model(name, inputs, observed, transfer_factor, other_yields):
    """Return a model of the (region, pT, mass) counts `observed`, in which failing QCD is free in each cell.

    `other_yields` are the expected events besides QCD.
    """
    model = rl.Model(name)
    *_, is_valid = compute_coordinates(inputs)
    edges = inputs["mass_edges"]
    observable = rl.Observable("msd", edges)
    placeholder = rl.IndependentParameter("placeholder", 1, constant=True)
    for pt_bin, mask in enumerate(is_valid):
        initial = np.maximum(observed[0, pt_bin], 1e-3)
        parameters = np.array([rl.IndependentParameter(f"qcd{pt_bin}x{j}", 0, -20, 20) for j in range(len(initial))])
        failing = initial * (1 + 1 / np.sqrt(np.maximum(initial, 1))) ** parameters
        for index, qcd in enumerate([failing, transfer_factor[pt_bin] * failing]):
            channel = rl.Channel(f"{REGIONS[index]}pt{pt_bin}")
            model.addChannel(channel)
            # A cell outside the ρ window observes and expects one event, since RooFit needs a positive expectation.
            channel.setObservation((np.where(mask, observed[index, pt_bin], 1), edges, observable.name))
            # All processes are one sample, since RooFit cannot normalise a signal at μ = 0.
            expected = qcd + other_yields[index, pt_bin]
            expected[~mask] = [placeholder * 1.0 for _ in expected[~mask]]
            channel.addSample(rl.ParametericSample(f"{channel.name}_all", rl.Sample.BACKGROUND, observable, expected))
    return model


def fit_simulation(inputs):
    """Return the transfer factor of the simulated QCD, and the decorrelated nuisance parameters in it."""
    pt, rho, is_valid = compute_coordinates(inputs)
    counts = inputs["simulated_counts"]
    efficiency = counts[1, is_valid].sum() / counts[0, is_valid].sum()
    # With CMS's lower limit of 0, a coefficient that ends there has no error in Minuit's covariance.
    polynomial = rl.BasisPoly("simulation", tuple(inputs["simulation_order"]), ["rho", "pt"], limits=(-20, 20))
    model = build_model("simulation", inputs, counts, efficiency * polynomial(rho, pt), np.zeros(counts.shape))
    workspace = ROOT.RooWorkspace("simulation")
    pdf, observed = model.renderRoofit(workspace)
    nll = pdf.createNLL(observed, Extended=True, Offset="bin")
    minimizer = minimise_nll(nll)
    assert minimizer.hesse() == 0
    fit = minimizer.save()
    names = [parameter.name for parameter in polynomial.parameters.flat]
    nuisances = rl.DecorrelatedNuisanceVector.fromRooFitResult("simulation_error", fit, names)
    polynomial.parameters = nuisances.correlated_params.reshape(polynomial.parameters.shape)
    return efficiency * polynomial(rho, pt), list(nuisances.parameters)


def main():
    configure_roofit()
    inputs = np.load(sys.argv[1])
    simulation_factor, nuisances = fit_simulation(inputs)
    pt, rho, _ = compute_coordinates(inputs)
    residual = rl.BasisPoly("residual", tuple(inputs["residual_order"]), ["rho", "pt"], limits=(0, 20))
    mu = rl.IndependentParameter("mu", 1, -20, 20)
    z_rate = rl.IndependentParameter("zrate", 0, -5, 5)
    z_factor = (1 + float(inputs["z_rate_error"])) ** z_rate
    other_yields = inputs["signal"] * np.array(mu) + inputs["z"] * np.array(z_factor)
    model = build_model("search", inputs, inputs["data"], simulation_factor * residual(rho, pt), other_yields)
    Path(sys.argv[2]).write_text(json.dumps(fit_model(model, [*nuisances, z_rate])))


if __name__ == "__main__":
    main()
