"""Small Les Houches and HepMC files.

A file's checksum enters the shower's seed, so any change to this text changes the pinned results of conversion.
"""

import gzip
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyhepmc

NO_MPI_COMMANDS = ["PartonLevel:MPI = off"]
"""Multiparton interactions take most of Pythia's time, both to initialise and for each event."""
NO_SHOWER_COMMANDS = [*NO_MPI_COMMANDS, "PartonLevel:ISR = off", "PartonLevel:FSR = off"]
MLM_HEADER = "1 = ickkw\n20 = xqcut\n4 = maxjetflavor"


def build_les_houches_file(events, header="", strategy=-4, processes=("2.0 0.1 1.0 1",), beam_energy=6500):
    """Return a file's bytes. Each of `processes` has a cross-section, its uncertainty, the largest weight and an ID."""
    beams = f"2212 2212 {beam_energy} {beam_energy} 0 0 0 0 {strategy} {len(processes)}"
    init = "\n".join([beams, *processes])
    preamble = f'<LesHouchesEvents version="3.0">\n<header>\n{header}\n</header>\n<init>\n{init}\n</init>\n'
    return (preamble + "".join(events) + "</LesHouchesEvents>\n").encode()


def build_z_jet_event(weight):
    """Return the text of u ū → Z g, in which the Z has a pT of 300 GeV and no longitudinal momentum."""
    z_energy = float(np.hypot(300, 91.188))
    parton_energy = (z_energy + 300) / 2
    return f"""<event>
 4 1 {weight} 300 0.0075 0.1
 2 -1 0 0 501 0 0 0 {parton_energy} {parton_energy} 0 0 9
 -2 -1 0 0 0 502 0 0 {-parton_energy} {parton_energy} 0 0 9
 23 1 1 2 0 0 300 0 0 {z_energy} 91.188 0 9
 21 1 1 2 501 502 -300 0 0 300 0 0 9
# 1 2 a comment
</event>
"""


def build_z_jet_file(weights, strategy=-3, cross_section=5.0, header=""):
    """Return the bytes of a Les Houches file with one Z + jet event for each of `weights`."""
    events = [build_z_jet_event(weight) for weight in weights]
    return build_les_houches_file(events, header, strategy, [f"{cross_section} 0.1 1 1"], beam_energy=7000)


def build_boson_gluon_event(
    weight=1.0, pt=500.0, pdg_id=25, mass=125.0, attributes="", trailing_text="", process_id=1, scale=500
):
    """Return the text of g g → boson + g, by default with a Higgs boson."""
    boson_energy = np.hypot(pt, mass)
    parton_energy = (boson_energy + pt) / 2
    return f"""<event{attributes}>
4 {process_id} {weight} {scale} 0.0078 0.1
21 -1 0 0 501 502 0 0 {parton_energy} {parton_energy} 0 0 9
21 -1 0 0 502 503 0 0 {-parton_energy} {parton_energy} 0 0 9
{pdg_id} 1 1 2 0 0 {pt} 0 0 {boson_energy} {mass} 0 9
21 1 1 2 501 503 {-pt} 0 0 {pt} 0 0 9
{trailing_text}
</event>
"""


def format_weights(**weights):
    """Return an event's `rwgt` element."""
    weight_lines = "".join(f"<wgt id='{name}'> {value} </wgt>\n" for name, value in weights.items())
    return f"<rwgt>\n{weight_lines}</rwgt>"


def read_madgraph_mlm_file(reference_directory, event_count):
    """Return the bytes of a Les Houches file with the first events of MadGraph's MLM-matched Z + jets file."""
    content = gzip.decompress((reference_directory / "generators/madgraph-2.2.1-Z-mlm.lhe.gz").read_bytes())
    return b"</event>".join([*content.split(b"</event>")[:event_count], b"\n</LesHouchesEvents>\n"])


def serialise_hepmc(events, hepmc_format="hepmc3"):
    """Return the bytes that pyhepmc's writer produces for `events`."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "events.hepmc")
        with pyhepmc.open(path, "w", format=hepmc_format) as file:
            for event in events:
                file.write(event)
        return path.read_bytes()


def add_decay_chain(event, chain, final_particles, positions):
    """Add one vertex for each particle of `chain`, which produces the next one. The last produces `final_particles`."""
    for index, (particle, position) in enumerate(zip(chain, positions, strict=True)):
        vertex = pyhepmc.GenVertex(position)
        vertex.add_particle_in(particle)
        for daughter in chain[index + 1 : index + 2] or final_particles:
            vertex.add_particle_out(daughter)
        event.add_vertex(vertex)


def build_higgs_hepmc_file(hepmc_format, weights, has_positions=True):
    """Return the bytes of two events with a Higgs boson and a B⁺ that decays into pions.

    With `has_positions`, the collision is at z = 30 mm and the B⁺ travels 2 mm along y.
    """
    run_info = pyhepmc.GenRunInfo()
    run_info.weight_names = list(weights)
    positions = [(0, 0, 30, 0)] * 3 + [(0, 2.0, 30, 0)] if has_positions else [(0, 0, 0, 0)] * 4
    events = []
    for _ in range(2):
        event = pyhepmc.GenEvent(pyhepmc.Units.GEV, pyhepmc.Units.MM)
        event.run_info = run_info
        event.weights = list(weights.values())
        chain = [
            pyhepmc.GenParticle((pt, 0, 1, pt + 1), pdg_id, status)
            for pdg_id, status, pt in [(2212, 4, 0), (25, 22, 400), (25, 62, 450), (521, 2, 300)]
        ]
        pions = [pyhepmc.GenParticle((pt, 0, 0, pt + 1), 211, 1) for pt in range(20, 30)]
        add_decay_chain(event, chain, pions, positions)
        event.cross_section = pyhepmc.GenCrossSection()
        event.cross_section.set_cross_section(4.0, 0.1)
        events.append(event)
    return serialise_hepmc(events, hepmc_format)
