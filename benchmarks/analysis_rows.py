"""Speed benchmarks of an analyst's commands and of each kind of fit, at two sizes, on the tests' toy events."""

import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

import yaml
from feature_rows import measure_api_and_command
from measuring import Row, measure_cpu_seconds, run_command

from higgsjet import pipeline
from higgsjet.config import to_yaml

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import cms_toy
import manual
import scan_toy
import template_toy
import toy
import toy_run3

FILE_COUNT = 4
EVENTS_SCALE = 10
"""Stored jets are so much cheaper than particles that these rows take more events than `Inputs.event_count`."""


def measure_run(inputs, work, size, config, until="report", **options):
    """Return the row of a run into an empty directory, and that directory."""
    config_path = inputs.make_path(".yaml")
    config_path.write_text(to_yaml(config))
    flags = [text for name, value in options.items() for text in (f"--{name.replace('_', '-')}", value)]
    usage = run_command("run", config_path, "--out", inputs.make_path(), "--until", until, "--workers", 1, *flags)
    directory = inputs.make_path()
    seconds = measure_cpu_seconds(partial(pipeline.run, config, directory, workers=1, until=until, **options))
    return Row(work, size, None, seconds, usage), directory


def build_run3_config(inputs, event_count):
    """Return the `cms-run3` preset on `FILE_COUNT` files of NanoAOD v15, with an efficiency and a map."""
    files = [
        toy_run3.write_toy_events(inputs.make_path(".root"), event_count // FILE_COUNT, inputs.seed + index, 15)
        for index in range(FILE_COUNT)
    ]
    histograms = {
        "msd": {"column": "msd", "bins": 23, "range": [40, 201]},
        "jet_pt": {"column": "jets.pt", "bins": 20, "range": [0, 400]},
        "map": {"column": "pt", "bins": [450, 600, 1200], "y": {"column": "msd", "bins": 6, "range": [40, 220]}},
        "turn_on": {"column": "pt", "bins": 10, "range": [400, 700], "efficiency": "msd > 100"},
    }
    samples = {"tt": {"process": "tt", "era": "2023", "files": files, "cross_section": 1}}
    return cms_toy.make_preset_config("cms-run3", samples, histograms=histograms)


def measure_daily_loop(inputs):
    """Yield the rows of `cms-run3` to its histograms, of a trial, and of the commands that read that run."""
    for event_count in inputs.list_sizes(EVENTS_SCALE):
        size = f"{event_count} events"
        config = build_run3_config(inputs, event_count)
        yield measure_run(inputs, "`run --max-files 1`", size, config, "histogram", max_files=1)[0]
        row, directory = measure_run(inputs, "`cms-run3` to `histogram`", size, config, "histogram")
        yield row
        options = {"region": "ggf", "workers": 1}
        yield measure_api_and_command(inputs, "`cutflow`", size, pipeline.cutflow, directory, **options)
        for suffix in ".parquet", ".root", ".csv":
            yield measure_api_and_command(
                inputs, f"`events`, {suffix}", size, pipeline.events, directory, suffix, columns="pt,msd", **options
            )


def read_example(page, index=0):
    """Return the settings of an example in the manual, without its samples."""
    settings = yaml.safe_load(manual.list_code_blocks(manual.ROOT / "docs" / page, "yaml")[index])
    return {key: value for key, value in settings.items() if key != "samples"}


def build_template_config(event_count, seed, example_index=0):
    ratio = max(event_count // sum(template_toy.EXPECTED_EVENTS.values()), 1)
    samples, _ = template_toy.write_template_samples(seed, ratio)
    return toy.make_config(samples, **read_example("template-fit.md", example_index) | {"figures": None})


def build_calibration_config(event_count, seed):
    samples = template_toy.write_calibration_samples(seed, event_count // (2 * template_toy.SIMULATION_RATIO))
    return template_toy.make_calibration_config(samples, figures=None)


def build_search_config(event_count, seed, method="bands", has_scan=False):
    """Return a search with the default numbers of toys, in `event_count` events of QCD and as many of data."""
    settings = read_example("scan.md")
    settings["search"]["method"] = method
    samples = {"sig": None, "bkg": None}
    for mass in scan_toy.MASSES if has_scan else scan_toy.MASSES[1:2]:
        path = toy.write_events(f"{mass}.root", scan_toy.generate_jets(event_count // 10, seed + mass, mass))
        samples[f"zp{mass}"] = {"role": "signal", "files": path, "cross_section": 0.02}
    qcd_path = toy.write_events("qcd.root", scan_toy.generate_jets(event_count, seed))
    samples["qcd"] = {"role": "background", "files": qcd_path, "cross_section": event_count / 10_000}
    data = scan_toy.generate_jets(event_count, seed + 1)
    del data["genWeight"]
    samples["data"] = {"role": "data", "files": toy.write_events("data.root", data)}
    return toy.make_config(samples, **settings | {"figures": None} | ({} if has_scan else {"scan": None}))


FIT_CONFIGS = {
    "`template_fit`": build_template_config,
    "`template_fit` with a classifier": partial(build_template_config, example_index=1),
    "`calibration`": build_calibration_config,
    "`search`, bands": build_search_config,
    "`search`, pass-fail": partial(build_search_config, method="pass-fail"),
    "`scan` of three masses": partial(build_search_config, has_scan=True),
}


def measure_fits(inputs):
    """Yield the rows of a whole run with each kind of fit, up to its report."""
    for work, build_config in FIT_CONFIGS.items():
        for event_count in inputs.list_sizes(EVENTS_SCALE):
            directory = inputs.make_path()
            directory.mkdir()
            with chdir(directory):
                config = build_config(event_count, inputs.seed)
                yield measure_run(inputs, work, f"{event_count} events", config)[0]


ROWS = {"daily-loop": measure_daily_loop, "fits": measure_fits}
