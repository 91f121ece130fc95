"""The command line. Each command imports its implementation only when it runs, so that `--help` is fast."""

import gc
import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from higgsjet.errors import UserError, format_error_line
from higgsjet.garbage_collection import IMPORT_ALLOCATIONS, raise_gc_threshold

app = typer.Typer(
    help="Boosted Higgs boson analysis, from collision events to significances and EFT limits.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

PRESET_NAMES = "demo, two-stream, search, detector, cms, cms-run3, or lund-bp1 to lund-bp4"
FilesArgument = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="Files, URLs, directories or lists of them.")
]
TableOption = Annotated[Path, typer.Option(help="The Parquet file to write.")]
WorkersOption = Annotated[int | None, typer.Option(min=1, help="Local worker processes. [default: one per core]")]
UnblindOption = Annotated[bool, typer.Option("--unblind", help="Show collision data in the Higgs window.")]
SchedulerOption = Annotated[str | None, typer.Option(help="Address of a Dask scheduler to use instead.")]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="The output directory of a run.")]
RegionOption = Annotated[str | None, typer.Option(help="The region. [default: the run's only one]")]


@app.command("run")
def run_analysis(
    config: Annotated[str, typer.Argument(metavar="PRESET_OR_YAML", help=f"{PRESET_NAMES}; or a YAML file.")],
    out: Annotated[Path | None, typer.Option(help="The output directory. [default: runs/NAME]")] = None,
    events: Annotated[int | None, typer.Option(help="Selected events for each of signal and background.")] = None,
    seed: Annotated[int | None, typer.Option(help="Replaces the config's seed.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    unblind: UnblindOption = False,
    until: Annotated[
        str, typer.Option(help="The last stage: simulate, select, train, score, histogram, fit, explain or report.")
    ] = "report",
    max_files: Annotated[int | None, typer.Option(min=1, help="A trial on this many files of each sample.")] = None,
) -> None:
    """Run the whole analysis, redoing only what is stale."""
    with raise_gc_threshold(IMPORT_ALLOCATIONS):
        from higgsjet.config import load_config

        settings = load_config(config, events=events, seed=seed)  # a mistake must not wait for the other imports

        from higgsjet import pipeline
        from higgsjet.pipeline.run_record import choose_trial_directory
        from higgsjet.report.terminal import print_summary, print_yields

        gc.freeze()  # modules live as long as the process

    output_directory = out or Path("runs", Path(config).stem)
    if unblind:
        data_settings = settings.collisions.model_copy(update={"unblind": True})
        settings = settings.model_copy(update={"collisions": data_settings})
    results = pipeline.run(
        settings, output_directory, workers=workers, scheduler=scheduler, until=until, max_files=max_files
    )
    if max_files:
        output_directory = choose_trial_directory(output_directory)
    if results is not None:
        print_summary(results)
    if until == "report":
        print(f"Report: {output_directory / 'report.html'}")
    elif until == "histogram":
        print_yields(pipeline.read_yields(output_directory))
        print(f"Control plots: {output_directory / 'control.html'}")
    else:
        print(f"Outputs up to {until}: {output_directory}")
    if max_files:
        print(f"This is a TRIAL with --max-files {max_files}, and not a result.")


@app.command("cutflow")
def print_region_cutflow(
    run: RunArgument,
    region: RegionOption = None,
    era: Annotated[str | None, typer.Option(help="The only era to count. [default: all]")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Print the events and expected yields of each process after each cut of a region."""
    from higgsjet import pipeline
    from higgsjet.report.terminal import print_cutflow

    print_cutflow(pipeline.cutflow(run, region, era=era, workers=workers, scheduler=scheduler))


@app.command("events")
def write_region_events(
    run: RunArgument,
    out: Annotated[Path, typer.Option(help="The .parquet, .root or .csv file to write.")],
    region: RegionOption = None,
    columns: Annotated[
        list[str] | None, typer.Option(help="Expressions between commas, each optionally as NAME=EXPRESSION.")
    ] = None,
    variation: Annotated[str, typer.Option(help="The variation of the simulation, such as jes_up.")] = "nominal",
    format: Annotated[str, typer.Option(help="table, or jetclass to add each candidate's particles.")] = "table",
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Write a row for each event of a region, with its numbers, sample, weight and further columns."""
    from higgsjet import pipeline

    row_count = pipeline.events(
        run, out, region, columns or (), variation=variation, format=format, workers=workers, scheduler=scheduler
    )
    print(f"{row_count} events: {out}")


@app.command("init")
def print_preset(preset: Annotated[str, typer.Argument(metavar="PRESET", help=f"{PRESET_NAMES}.")]) -> None:
    """Print a preset as commented YAML, to edit and run."""
    from higgsjet.config import load_config, to_yaml

    sys.stdout.buffer.write(to_yaml(load_config(preset)).encode())


@app.command("simulate")
def simulate_sample(
    sample: Annotated[str, typer.Argument(metavar="SAMPLE", help="ggh-bb, qcd-bb, or another of docs/simulation.md.")],
    events: Annotated[int, typer.Option(help="Events to write.")],
    out: Annotated[Path, typer.Option(help="The ROOT file to write.")],
    seed: Annotated[int, typer.Option(help="Files with different seeds are independent.")] = 1,
    config: Annotated[str | None, typer.Option(help="Preset or YAML file with the energy and thresholds.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Simulate one sample with Pythia."""
    from higgsjet import pipeline

    pipeline.simulate(sample, events, out, seed=seed, config=config, workers=workers, scheduler=scheduler)
    print(f"{events} events: {out}")


@app.command("jets")
def write_jet_table(
    files: FilesArgument,
    out: TableOption,
    radius: Annotated[float, typer.Option(help="Anti-kt radius.")] = 0.8,
    min_pt: Annotated[float, typer.Option(help="Lowest jet pT, in GeV.")] = 200.0,
    unblind: UnblindOption = False,
    config: Annotated[str | None, typer.Option(help="Preset or YAML file with the window to blind.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Write every jet's substructure, with no other selection."""
    from higgsjet import pipeline

    jet_count = pipeline.jets(
        files, out, radius=radius, min_pt=min_pt, unblind=unblind, config=config, workers=workers, scheduler=scheduler
    )
    print(f"{jet_count} jets: {out}")


@app.command("score")
def score_files(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A .keras file from a run's models directory, or any ONNX file.")
    ],
    files: FilesArgument,
    out: TableOption,
    unblind: UnblindOption = False,
    python: Annotated[Path | None, typer.Option(help="The file with any functions that its cuts name.")] = None,
    era: Annotated[str | None, typer.Option(help="The era whose cuts to apply, if the model's eras differ.")] = None,
    preprocess: Annotated[Path | None, typer.Option(help="For a network from elsewhere: weaver's data config.")] = None,
    config: Annotated[str | None, typer.Option(help="For a network from elsewhere: the selection's config.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Apply a trained network to the events that pass the selection it was trained with."""
    from higgsjet import pipeline

    candidate_count = pipeline.score(
        model,
        files,
        out,
        unblind=unblind,
        python=python,
        era=era,
        preprocess=preprocess,
        config=config,
        workers=workers,
        scheduler=scheduler,
    )
    print(f"{candidate_count} candidates: {out}")


@app.command("export")
def export_model(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A .keras file from a run's models directory.")],
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
) -> None:
    """Write a trained network as ONNX, with its selection and the names of its inputs."""
    from higgsjet import pipeline

    pipeline.export(model, out)
    print(f"Network: {out}")


@app.command("inspect")
def inspect_file(file: Annotated[str, typer.Argument(metavar="FILE", help="A file or URL.")]) -> None:
    """Print what a file holds, which taggers can use it, and how well reclustering reproduces its stored jets."""
    from higgsjet import pipeline
    from higgsjet.report.terminal import print_inspection

    print_inspection(pipeline.inspect(file))


def _parse_eft_options(options: list[str]) -> dict[str, Any]:
    """Split each WEIGHT=KT,KG into the weight's name and its couplings, which `convert` validates as numbers."""
    couplings_by_weight = {}
    for option in options:
        weight_name, _, couplings = option.rpartition("=")
        couplings_by_weight[weight_name] = couplings.split(",")
    return couplings_by_weight


@app.command("convert")
def convert_events(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Les Houches or HepMC, plain or compressed.")],
    out: Annotated[Path, typer.Option(help="The ROOT file to write.")],
    seed: Annotated[int, typer.Option(help="Seeds the shower.")] = 1,
    pythia: Annotated[list[str] | None, typer.Option(help="A Pythia command for the shower; repeatable.")] = None,
    eft: Annotated[
        list[str] | None, typer.Option(metavar="WEIGHT=KT,KG", help="The couplings of a named weight; repeatable.")
    ] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Convert another generator's events to the event format, showering a Les Houches file first."""
    from higgsjet import pipeline

    eft_points = _parse_eft_options(eft or [])
    event_count = pipeline.convert(
        file, out, seed=seed, pythia=pythia or (), eft=eft_points, workers=workers, scheduler=scheduler
    )
    print(f"{event_count} events: {out}")


@app.command("compare")
def compare_runs(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Output directories of finished runs.")],
    out: Annotated[Path, typer.Option(help="The PDF, PNG or SVG file to write.")],
) -> None:
    """Draw every tagger's AUC in several runs as one figure."""
    from higgsjet import pipeline

    pipeline.compare(runs, out)
    print(f"Figure: {out}")


@app.command("hepdata")
def write_hepdata_submission(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The output directory of a finished run.")],
    out: Annotated[Path, typer.Option(help="The .tar.gz file to write.")],
    energy: Annotated[float | None, typer.Option(help="The collision energy in GeV, for cmenergies.")] = None,
) -> None:
    """Write a run's yields and fit results as a submission to HEPData."""
    from higgsjet import pipeline

    table_count = pipeline.hepdata(run, out, energy)
    print(f"{table_count} tables: {out}")


def main() -> None:
    """Run the command line. An error that a user can correct exits with one line and no traceback."""
    logger = logging.getLogger("higgsjet")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        with raise_gc_threshold():
            app()
    except (UserError, OSError) as error:
        sys.exit(f"higgsjet: {error}")
    except MemoryError as error:
        sys.exit(
            f"higgsjet: out of memory ({format_error_line(error)}): lower --workers or chunk_size, "
            "or use fewer regions, bins or variations"
        )
    finally:
        gc.freeze()  # or the interpreter's exit traverses every object of every library, several times
