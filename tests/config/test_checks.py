"""Each invalid config gives a one-line error that names the file and the setting."""

import pytest

from higgsjet.config import Config
from higgsjet.errors import UserError
from higgsjet.settings import validate_settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("eras: {a: {lumi: 3}}", "unknown key 'lumi'"),
        ("eras: {a: {}, b: {}}", "samples.ggh-bb: give its era, one of a, b"),
        ("eras: {a: {collisions: {unblind: true}}}", "apply to all eras"),
        ("{eras: {'2017': {}}, samples: {tt: {role: minor, era: 2016}}}", "samples.tt.era: unknown era '2016'"),
        ("samples: {tt: {process: top}}", "unknown process 'top'"),
        ("samples: {tt: {}}", "either a role or a process"),
        ("samples: {tt: {role: minor}, t2: {role: minor, generator: tt}}", "two simulate tt in one era"),
        ("processes: {z: {role: minor, colour: bleu}}", "'bleu' is not a colour"),
        ("processes: {z: {role: minor, split: {z: {}}}}", "two are named z"),
        ("processes: {d: {role: data, split: {e: {}}}}", "can't be split by truth"),
        ("regions: {r: {data: jetht}}", "regions.r.data: .*jetht"),
        ("regions: {r: {windows: {pt: [300, null]}}}", "starts below selection.jets.min_pt"),
        ("regions: {r: {windows: {pt: [600, 500]}}}", "regions.r.windows.pt"),
        ("regions: {r: {windows: {tau11: [0, 1]}}}", "did you mean 'tau1'"),
        ("regions: {r: {windows: {two-stream: [0.5, 1]}}}", "set k_fold"),
        ("regions: {r: {role: control}}", "must have the role signal"),
        ("regions: {r: {triggers: []}}", "give at least one"),
        ("regions: {r: {pt_edges: [600, 500]}}", "must increase"),
        ("histograms: {h: {column: pt}}", "number of bins with a range"),
        ("histograms: {h: {column: pt, bins: [2, 1]}}", "increasing edges"),
        ("histograms: {h: {column: particles, bins: [0, 1]}}", "list it under taggers"),
        ("decorrelated: {n2: {}}", "the name n2 is taken"),
        ("systematics: {s: {}}", "give one of rate, weight"),
        ("systematics: {s: {rate: 1.1, jet_energy: 0.02}}", "give one of rate, weight"),
        ("systematics: {s: {rate: 0.025}}", "systematics.s.rate"),
        ("systematics: {s: {rate: 1.1, processes: ggh}}", "did you mean 'ggh-bb'"),
        ("systematics: {s: {rate: 1.1, eras: '2017'}}", "unknown era '2017'"),
        ("systematics: {s: {rate: 1.1, processes: []}}", "would disable the systematic"),
        ("systematics: {s: {weight: [PSWeight]}}", "give up and down values"),
        ("systematics: {s: {envelope: 'LHEPdfWeight[0:999999999]'}}", "from 1 to 1000"),
        ("corrections: {jets: {energy_resolution_error: 0.1}}", "needs energy_resolution"),
        ("evnts: 3", "unknown key 'evnts'; did you mean 'events'"),
        ("selection: {jets: {min_pT: 3}}", "selection.jets: unknown key 'min_pT'; did you mean 'min_pt'"),
        ("events: many", "events: .*integer.*'many'"),
        ("events: yes", "events: .*number"),
        ("luminosity: .nan", "luminosity: .*finite"),
        ("luminosity: 35,9", "luminosity: .*'35,9'"),
        ("seed: 1\nevents: 5\nseed: 2", "line 3: 'seed' is given twice"),
        ("fit:\n\tcuts: 3", "line 2"),
        ("seed:\xa01\nevents: 5", "no-break spaces"),
        ("fit: 3", "fit: expected keys"),
        ("", "contains no settings"),
        ("seed: !!python/object/apply:os.getpid []", "line 1"),
        ("selection: {rho: [-2, -6]}", "low < high"),
        ("taggers: [two_stream]", "did you mean 'two-stream'"),
        ("taggers: [beta3, beta3]", "listed twice"),
        ("k_fold: [jet-image]", "k_fold: jet-image is not among the taggers"),
        ("figures: [rotation]", "rotation needs the tagger no-padding"),
        ("figures: [eft]", "eft needs the eft section"),
        ("taggers: [beta3]\nfigures: [training]", "needs a network"),
        ("samples: {ggh-bb: {role: signal}}", "role background"),
        ("samples: {ggh: {role: signal}, qcd-bb: {role: background}}", "did you mean 'ggh-bb'"),
        ("samples: {../up: {role: signal}}", r"samples\.\.\./up"),
        (
            "selection: {kind: z-jet}\nsamples: {zh-bb: {role: signal}, z-bb: {role: background}}",
            "two-stream reads event_image, which a z-jet selection lacks",
        ),
        ("cuts: {windows: {etta: [0, 1]}}", "did you mean 'eta'"),
        ("cuts: {custom: [mine]}", "no cut 'mine'"),
        ("selection: {b_tag: {branch: FatJet_btagHbb}}", "both branch and working_point"),
        ("corrections: {weights: {a: {branches: [w]}, b: {branches: [w]}}}", "a and b are the same weight"),
        ("corrections: {weights: {a: {file: f, name: n}, b: {file: g, name: n}}}", "a and b are the same weight"),
        ("corrections: {weights: {a: {branches: [w]}, a: {branches: [v]}}}", "'a' is given twice"),
        ("corrections: {weights: {a: {branches: [genWeight]}}}", "genWeight is always applied"),
        ("corrections: {jets: {energy_error: {file: f, nmae: n}}}", "jets.energy_error: .*did you mean 'name'"),
        ("corrections: {jets: {mass_resolution_factor: [1, 1.1, 1]}}", "needs mass_resolution"),
        ("search: {candle: qcd-bb}", "not a minor sample"),
        ("search: {pt_edges: [400, 500]}", "starts below"),
        ("a: &a [*a]", "nested recursively"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "over 1,000,000 values",
        ),
        ("figures: [lund-images]", "needs a selection of kind z-jet"),
        ("selection: {kind: lund}", "selection: kind must be double-b or z-jet"),
        ("selection: {kind: z-jet}", "ggh-bb needs a selection of kind double-b"),
        ("selection: {kind: z-jet, max_n2: 1}", "selection: unknown key 'max_n2'"),
        (
            "selection: {kind: z-jet, track_jets: {b_tag: no}}\n"
            "samples: {zh-gg: {role: signal}, z-bb: {role: background}}",
            "z-bb holds only jets with two b quarks",
        ),
        ("eft: {}\nsamples: {z-qq: {role: signal}, qcd-bb: {role: background}}", "z-qq has no EFT weights"),
    ],
)
def test_invalid_config_gives_one_line_error(load_text, text, message):
    with pytest.raises(UserError, match=rf"config\.yaml.*{message}") as error:
        load_text(text)
    assert "\n" not in str(error.value)


def test_constructor_runs_the_checks_across_sections():
    with pytest.raises(ValueError, match="k_fold: jet-image is not among the taggers"):
        Config(k_fold=["jet-image"])


def test_validate_settings_runs_the_checks_across_sections():
    with pytest.raises(UserError, match="source: k_fold: jet-image is not among the taggers"):
        validate_settings(Config, {"k_fold": ["jet-image"]}, "source")
