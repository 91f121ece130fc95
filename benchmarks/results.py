"""Run the presets, and write the tables and figures of docs/results.md from them.

python benchmarks/results.py DIRECTORY [detector] [two-stream] [lund] [--programs DELPHES] [--sophon model.pt] [--write]

Each preset runs with the changes in `OVERRIDES`, and again with each further training seed on a copy of its events.
A run that DIRECTORY already contains is not repeated. Without --sophon, the tables have no transformers.
"""

import argparse
import shutil
from operator import attrgetter
from pathlib import Path

import numpy as np
import tagger_tables
from doc_tables import DOCS_DIRECTORY, print_table
from tagger_outputs import SOPHON, TaggerOutputs
from tagger_tables import format_mean

from higgsjet import pipeline
from higgsjet.analysis.weights import count_effective_events
from higgsjet.config import load_config
from higgsjet.report import search_tables
from higgsjet.report.table_format import format_with_uncertainty
from higgsjet.reserved_names import BASELINE

TRAINING_SEEDS = (None, 2)
"""None is the preset's own. A preset that trains every network in all folds has four trainings, and uses only that."""
PUBLISHED_GAINS = {
    "two-stream": "2.2",
    "jet-image": "2",
    "event-image": "1.4",
    "no-neutral": "about 2.2",
    "no-padding": "",
    "beta3": "",
}
LUND_PRESETS = [f"lund-bp{number}" for number in (1, 2, 3, 4)]
LUND_OVERRIDES = {"events": 2000, "taggers": ["lund-cnn", "lund-perturbative", "color-ring"], "figures": []}
OVERRIDES = {
    "detector": {
        "events": 6000,
        "seed": 35,
        "taggers": ["mass-blind", "two-stream"],
        "detector": {"pileup": 50, "reach": 0.92},
        # These spend more of the time on the heavy b pairs that pass a tagger.
        "simulation": {
            "shortcuts": {"bb_enhancement": 16, "hard_pair": 0.16, "soft_pair_share": 0.35, "light_survival": 0.35}
        },
        "search": None,
        "figures": [],
    },
    "two-stream": {"events": 8000, "taggers": list(PUBLISHED_GAINS), "figures": []},
    **dict.fromkeys(LUND_PRESETS, LUND_OVERRIDES),
}
EFT_FORM_LABELS = {"paper": "One bin at high pT", "binned": "Several pT bins"}
EFT_LUMINOSITY = 3000


def run_trainings(args, preset):
    """Run `preset` with each of `TRAINING_SEEDS`, and return the configs by output directory."""
    overrides = OVERRIDES[preset]
    if "detector" in overrides:
        overrides = overrides | {"detector": overrides["detector"] | {"programs": args.programs}}
    training = load_config(preset).training.model_dump(exclude_unset=True)
    configs = {}
    for seed in TRAINING_SEEDS[:1] if load_config(preset).k_fold is True else TRAINING_SEEDS:
        directory = args.directory / (f"{preset}-seed{seed}" if seed else preset)
        if seed and not directory.exists():
            shutil.copytree(args.directory / preset, directory)
        if seed and preset == "two-stream":
            overrides = overrides | {"taggers": ["two-stream"]}  # its spread stands for that of its variants
        configs[directory] = load_config(preset, **overrides, training=training | {"seed": seed})
        pipeline.run(configs[directory], directory, workers=args.workers)
    return configs


def read_trainings(args, preset):
    """Return the results of `preset` for each training seed, after running it if necessary."""
    return list(map(pipeline.read_results, run_trainings(args, preset)))


def output_table(args, name, header, rows):
    """Print a table and, with `--write`, replace the table `name` of the results page."""
    print_table(header, list(rows), "results.md" if args.write else None, name)


def format_field(records, name):
    """Return the mean of the field `name` of `records`, whose uncertainty is in the field `name`_error."""
    return format_mean(map(attrgetter(name, f"{name}_error"), records))


def format_effective_events(cutflow_row):
    return f"{count_effective_events(cutflow_row.expected, cutflow_row.expected_error**2):,.0f}"


def build_samples_table(results):
    luminosity = results.luminosity
    rows = []
    for name, cutflow in results.cutflow.items():
        selected = cutflow[-1]
        cross_section = format_with_uncertainty(selected.expected / luminosity, selected.expected_error / luminosity)
        rows.append([f"`{name}`", f"{selected.events:,}", format_effective_events(selected), cross_section])
    return ["Sample", "Selected events", "Effective events", "Cross-section in fb"], rows


def report_detector(args):
    runs = [
        TaggerOutputs(directory, config, args.sophon) for directory, config in run_trainings(args, "detector").items()
    ]
    labels = (
        [SOPHON, "two-stream", "mass-blind", "frozen", "fine-tuned"] if args.sophon else ["two-stream", "mass-blind"]
    )
    output_table(args, "detector-samples", *build_samples_table(pipeline.read_results(runs[0].directory)))
    output_table(args, "taggers", *tagger_tables.build_gains_table(runs, labels))
    output_table(
        args, "search", *tagger_tables.build_search_table(runs, [label for label in labels if label != SOPHON])
    )
    if args.write:
        tagger_tables.draw_gains(runs, labels, DOCS_DIRECTORY / "gain.png")


def get_gain_estimates(tagger):
    """Return the (value, uncertainty) of a tagger's gain of one cut, and of its AUC."""
    return [(tagger.max_sic, tagger.max_sic_error), (tagger.auc, tagger.auc_error)]


def build_paper_gains_table(trainings):
    reference_estimates = np.array([get_gain_estimates(results.gains["two-stream"]) for results in trainings])
    spreads = reference_estimates[..., 0].std(axis=0, ddof=1)
    rows = []
    for name, published_gain in PUBLISHED_GAINS.items():
        estimates = [get_gain_estimates(results.gains[name]) for results in trainings if name in results.gains]
        values, uncertainties = np.mean(estimates, axis=0).T
        if trainings[0].gains[name].training:
            uncertainties = np.hypot(uncertainties, spreads)
        rows.append([f"`{name}`", published_gain, *map(format_with_uncertainty, values, uncertainties)])
    return ["Tagger", "Paper's gain", "Gain of one cut", "AUC"], rows


def build_sensitivity_table(trainings):
    rows = []
    for name, label in (BASELINE, "None"), ("two-stream", "`two-stream`"):
        significances = [results.significance[name] for results in trainings]
        cells = [format_field(significances, field) for field in ("z", "luminosity_3sigma", "luminosity_5sigma")]
        limits = [(each.upper_limit[search_tables.MEDIAN_INDEX], each.upper_limit_error) for each in significances]
        rows.append([label, *cells, format_mean(limits)])
    return ["Tagger", "Z", "fb⁻¹ for 3σ", "fb⁻¹ for 5σ", "95% CLs limit on μ"], rows


def find_kappa_g_ends(results, form, tagger):
    """Return the lower and the upper end of all 95% intervals of κg at `EFT_LUMINOSITY`, with their uncertainties."""
    constraints = {(each.form, each.tagger, each.luminosity): each for each in results.eft.constraints}
    intervals = constraints[form, tagger, EFT_LUMINOSITY].intervals["kappa_g"]["95"]
    return (intervals[0].low, intervals[0].low_error), (intervals[-1].high, intervals[-1].high_error)


def build_couplings_table(trainings):
    rows = []
    for form, form_label in EFT_FORM_LABELS.items():
        for tagger, tagger_label in (BASELINE, "None"), ("two-stream", "`two-stream`"):
            low_ends, high_ends = zip(*(find_kappa_g_ends(results, form, tagger) for results in trainings), strict=True)
            rows.append([form_label, tagger_label, format_mean(low_ends), format_mean(high_ends)])
    return ["Fit", "Tagger", "Lowest κg", "Highest κg"], rows


def report_two_stream(args):
    trainings = read_trainings(args, "two-stream")
    output_table(args, "samples", *build_samples_table(trainings[0]))
    output_table(args, "gains", *build_paper_gains_table(trainings))
    output_table(args, "reach", *build_sensitivity_table(trainings))
    output_table(args, "coefficients", *search_tables.build_coefficients_table(trainings[0]))
    output_table(args, "couplings", *build_couplings_table(trainings))


def build_lund_column(trainings):
    """Return the cells of one of the `LUND_PRESETS`, by row label."""
    _, background_cutflow = trainings[0].cutflow.values()

    def format_tagger_field(tagger, field):
        return format_field([results.taggers[tagger] for results in trainings], field)

    return {
        "Effective background events": format_effective_events(background_cutflow[-1]),
        "AUC of the CNN": format_tagger_field("lund-cnn", "auc"),
        "AUC of the colour ring": format_tagger_field("color-ring", "auc"),
        "Change in the CNN's AUC with only ln kt > 0": format_tagger_field("lund-perturbative", "auc_difference"),
    }


def report_lund(args):
    columns = [build_lund_column(read_trainings(args, preset)) for preset in LUND_PRESETS]
    header = ["", *(preset.removeprefix("lund-").upper() for preset in LUND_PRESETS)]
    output_table(args, "lund", header, [[label, *(column[label] for column in columns)] for label in columns[0]])


PARTS = {"detector": report_detector, "two-stream": report_two_stream, "lund": report_lund}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--programs", help="the directory of Delphes's programs")
    parser.add_argument("--sophon", type=Path, help="the file with Sophon's weights")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--write", action="store_true", help="write the tables and figures into docs/")
    args = parser.parse_args()
    for name in args.parts:
        if name not in PARTS:
            parser.error(f"unknown PART {name}: choose from {', '.join(PARTS)}")
    for name in args.parts or PARTS:
        PARTS[name](args)


if __name__ == "__main__":
    main()
