"""Speed benchmarks of the features that have no baseline, at two sizes. The tests' helpers write their inputs."""

import shutil
import sys
from pathlib import Path

import awkward as ak
import numpy as np
import pyhepmc
import uproot
from measuring import Row, measure_cpu_seconds, run_command

from higgsjet import pipeline
from higgsjet.analysis.events import build_events
from higgsjet.analysis.jets.clustering import cluster_anti_kt
from higgsjet.analysis.kinematics import get_components

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import generator_files
import jet_set_files

JET_RADIUS = 0.8
MIN_JET_PT_GEV = 300
BEAM_MOMENTUM = (0, 0, 6500, 6500)
PROTON_PDG_ID = 2212
BEAM_STATUS = 4
FINAL_STATE_STATUS = 1


def measure_api_and_command(inputs, work, size, function, argument, output_suffix=None, **options):
    """Return a row with the times of `function(argument, **options)` and of the command of the same name.

    With an `output_suffix`, each writes to a new file.
    """
    api_options = dict(options)
    command_options = dict(options)
    if output_suffix:
        api_options["out"] = inputs.make_path(output_suffix)
        command_options["out"] = inputs.make_path(output_suffix)
    api_seconds = measure_cpu_seconds(lambda: function(argument, **api_options))
    command_arguments = list(argument) if isinstance(argument, list) else [argument]
    for name, value in command_options.items():
        command_arguments += [f"--{name.replace('_', '-')}", value]
    return Row(work, size, None, api_seconds, run_command(function.__name__, *command_arguments))


def simulate_particles(inputs):
    """Return the final-state particles of 2000 Higgs events."""
    (path,) = inputs.simulate_files("ggh-bb", 2000)
    with uproot.open(path) as file:
        branches = file["Events"].arrays(how="zip")
    return build_events(branches.PFCands, branches.GenPart).particles


def measure_jet_sets(inputs):
    """Yield the rows of the `jets` command on each format of public jet data sets."""
    jets = ak.flatten(cluster_anti_kt(simulate_particles(inputs), JET_RADIUS, MIN_JET_PT_GEV))
    jets = jets[ak.num(jets.constituents) <= jet_set_files.MAX_PARTICLE_COUNT]
    for file_name, file_format in jet_set_files.JET_SET_FORMATS.items():
        work = f"`jets`, {file_format.layout_name}, {file_name.removeprefix('a')}"
        for jet_count in inputs.list_sizes(2):
            path = inputs.make_path(file_name)
            indices = np.arange(jet_count)
            file_format.write_file(path, jets[indices % len(jets)], indices % 2)
            size = f"{jet_count} jets"
            yield measure_api_and_command(inputs, work, size, pipeline.jets, [path], ".parquet", workers=1)


def write_hepmc(path, particles):
    """Write a HepMC event for each list of `particles`, with one vertex from which they all emerge."""
    run_info = pyhepmc.GenRunInfo()
    run_info.weight_names = ["nominal"]
    with pyhepmc.open(path, "w") as file:
        for event_number, event_particles in enumerate(particles):
            event = pyhepmc.GenEvent()
            event.event_number = event_number
            event.run_info = run_info
            event.weights = [1.0]
            event.cross_section = pyhepmc.GenCrossSection()
            event.cross_section.set_cross_section(1.0, 0.1)
            vertex = pyhepmc.GenVertex()
            vertex.add_particle_in(pyhepmc.GenParticle(BEAM_MOMENTUM, PROTON_PDG_ID, BEAM_STATUS))
            momenta = get_components(event_particles).T.tolist()
            for momentum, pdg_id in zip(momenta, event_particles.pdgId.tolist(), strict=True):
                vertex.add_particle_out(pyhepmc.GenParticle(momentum, pdg_id, FINAL_STATE_STATUS))
            event.add_vertex(vertex)
            file.write(event)


def measure_conversion(inputs):
    """Yield the rows of the `convert` command, on HepMC and on Les Houches files."""

    def measure_file(format_name, path, event_count):
        work = f"`convert`, {format_name}"
        size = f"{event_count} events"
        return measure_api_and_command(inputs, work, size, pipeline.convert, path, ".root", workers=1)

    particles = simulate_particles(inputs)
    for event_count in inputs.list_sizes(0.1):
        path = inputs.make_path(".hepmc")
        write_hepmc(path, particles[np.arange(event_count) % len(particles)])
        yield measure_file("HepMC", path, event_count)
    for event_count in inputs.list_sizes(0.1):
        path = inputs.make_path(".lhe")
        path.write_bytes(generator_files.build_z_jet_file([1] * event_count))
        yield measure_file("Les Houches", path, event_count)


def measure_detector(inputs):
    """Yield the rows of a simulation through Delphes, which must be in PATH."""
    program_directory = Path(shutil.which("DelphesHepMC3")).parent
    config_path = inputs.write_config(detector={"pileup": 0, "programs": program_directory})
    work = "`simulate` ggh-bb, through Delphes"
    for event_count in inputs.list_sizes(0.1):
        options = {"events": event_count, "config": config_path, "workers": 1}
        size = f"{event_count} events"
        yield measure_api_and_command(inputs, work, size, pipeline.simulate, "ggh-bb", ".root", **options)


def measure_late_stages(inputs):
    """Yield the rows of the stages after `score`, and of the commands that read a finished run."""
    for event_count in inputs.list_sizes():
        size = f"{event_count} events"
        signal_files = inputs.simulate_files("ggh-bb", event_count)
        samples = {
            "signal": {"role": "signal", "files": signal_files},
            "background": {"role": "background", "files": inputs.simulate_files("qcd-bb", event_count // 2)},
        }
        training = {"max_epochs": 1, "stop_on": "loss"}
        taggers = ["beta3", "lund-cnn"]
        config_path = inputs.write_config(samples=samples, taggers=taggers, training=training, eft={}, search={})
        run_directory = inputs.make_path()
        run_command("run", config_path, "--out", run_directory, "--until", "score", "--workers", 1)
        for stage in "histogram", "fit", "report":
            usage = run_command("run", config_path, "--out", run_directory, "--until", stage, "--workers", 1)
            yield Row(f"`run`, on to `{stage}`", size, None, None, usage)
        yield measure_api_and_command(inputs, "`hepdata`", size, pipeline.hepdata, run_directory, ".tar.gz")
        yield measure_api_and_command(inputs, "`compare`", size, pipeline.compare, [run_directory], ".pdf")
    model_path = run_directory / "models/lund-cnn.keras"
    yield measure_api_and_command(inputs, "`export`", "", pipeline.export, model_path, ".onnx")
    yield measure_api_and_command(inputs, "`inspect`", "2000 events", pipeline.inspect, signal_files[0])


ROWS = {
    "jet-sets": measure_jet_sets,
    "convert": measure_conversion,
    "detector": measure_detector,
    "after-a-run": measure_late_stages,
}
