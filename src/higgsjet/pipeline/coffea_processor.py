"""A config's analysis as a processor for coffea's own `Runner`."""

import json
from pathlib import Path

from higgsjet.config import Config, load_config
from higgsjet.errors import UserError
from higgsjet.pipeline.reading import read_yields
from higgsjet.pipeline.resolve.histograms import has_b_tag_weights, resolve_events, resolve_region_specs
from higgsjet.pipeline.tasks.b_tag_efficiencies import EFFICIENCY_FILE
from higgsjet.processors.processor import AnalysisProcessor


def processor(config: Config | str | Path, run: Path | str | None = None) -> AnalysisProcessor:
    """Return a config's selection and histograms as a processor for coffea's own `Runner`.

    Its output is `{sample: {histogram: hist.Hist}}` in generator weights, with the axes `region` and `variation` before
    the histogram's own. `yield` has no further axis, and `all events` has the sum of the weights before any cut. Data
    is blinded as in a run.

    Args:
        config: A `Config`, a preset's name or a YAML file. The data sets must be named as its samples.
        run: The output directory of a run, from which `decorrelated` columns take the coefficients that they lack,
            and b-tag weights their efficiency maps.

    Examples:
        >>> from coffea.nanoevents import BaseSchema, NanoEventsFactory
        >>> source = NanoEventsFactory.from_root("qcd.root:Events", schemaclass=BaseSchema, metadata={"dataset": "qcd"})
        >>> processor("mine.yaml").process(source.events())["qcd"]["msd"].axes.name
        ('region', 'variation', 'msd')
    """
    config = config if isinstance(config, Config) else load_config(config)
    networks = [*config.network_columns, *config.classifiers]
    if networks:
        raise UserError(f"{networks[0]} is a network that only a run can train: use pipeline.run")
    fitted_coefficients = read_yields(run).decorrelated if run else {}
    coefficients = {}
    for name, column in config.decorrelated.items():
        coefficients[name] = column.coefficients or fitted_coefficients.get(name, ())
        if not coefficients[name]:
            raise UserError(f"decorrelated.{name} has no coefficients: give them, or a run that has fitted them")
    efficiency_maps = {}
    if has_b_tag_weights(config):
        if not (run and Path(run, EFFICIENCY_FILE).exists()):
            raise UserError("a b-tag weight needs its efficiency maps: give a run that has measured them")
        efficiency_maps = json.loads(Path(run, EFFICIENCY_FILE).read_bytes())
    fillers = resolve_events(config).build_fillers(coefficients, efficiency_maps)
    plans = {name: config.build_selection_plan(name) for name in fillers}
    return AnalysisProcessor(plans, {}, fillers, resolve_region_specs(config))
