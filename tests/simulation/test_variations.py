"""The scale, PDF and EFT weights of another generator's events."""

import numpy as np
import pytest
from generator_files import NO_SHOWER_COMMANDS, build_boson_gluon_event, build_les_houches_file, format_weights
from pydantic import TypeAdapter

from higgsjet.errors import UserError
from higgsjet.simulation.conversion import scan_generator_file
from higgsjet.simulation.variations import EFT_BRANCHES, identify_variations

CENTRAL_PDF = 260000
EFT_POINTS = {"a": (1, 1), "b": (0.5, -2), "c": (0, 1)}
# Each event's κt², κt κg and κg² terms, and its Higgs boson's pT.
EFT_EVENTS = [(2.0, -3.0, 5.0, 500), (0.0, 0.0, 4.0, 700)]


def build_eft_file():
    texts = []
    for tt_term, tg_term, gg_term, pt in EFT_EVENTS:
        weights = {
            name: kappa_t**2 * tt_term + kappa_t * kappa_g * tg_term + kappa_g**2 * gg_term
            for name, (kappa_t, kappa_g) in EFT_POINTS.items()
        }
        texts.append(build_boson_gluon_event(tt_term, pt, trailing_text=format_weights(**weights)))
    return build_les_houches_file(texts)


@pytest.mark.parametrize(
    "template",
    [
        'MUR="{mu_r}" MUF="{mu_f}" PDF="{pdf}" MUR={mu_r} MUF={mu_f} PDF=260000 MemberID=7',  # MadGraph
        "dyn= -1 muR={mu_r:.5E} muF={mu_f:.5E} lhapdf={pdf}",
        "renscfact={mu_r}d0 facscfact={mu_f}d0 lhapdf={pdf}",  # POWHEG
        "MUR{mu_r:g}_MUF{mu_f:g}_PDF{pdf}",  # Sherpa
    ],
)
def test_identifies_scale_and_pdf_weights(template):
    nominal_point = (1, 1, CENTRAL_PDF)
    points = [(mu_r, mu_f, CENTRAL_PDF) for mu_f in (2.0, 1.0, 0.5) for mu_r in (0.5, 1.0, 2.0)]
    points.remove(nominal_point)
    points += [(1.0, 1.0, pdf) for pdf in (260001, 260002, 260003, 13100, 13101)]
    descriptions = {"other": 'MUR="2.0" MUF="2.0" DYN_SCALE="1"'}
    for index, (mu_r, mu_f, pdf) in enumerate(points):
        descriptions[str(index)] = template.format(mu_r=mu_r, mu_f=mu_f, pdf=pdf)
    points_by_column = [nominal_point, None, *points]

    variations = identify_variations(descriptions)
    expected_scale_points = [(mu_r, mu_f, CENTRAL_PDF) for mu_r in (0.5, 1, 2) for mu_f in (0.5, 1, 2)]
    assert [points_by_column[column] for column in variations.scales] == expected_scale_points
    assert [points_by_column[column][2] for column in variations.pdfs] == [260000, 260001, 260002, 260003]
    incomplete_descriptions = dict(list(descriptions.items())[:7])
    assert not identify_variations(incomplete_descriptions).scales


def test_branch_names_are_unique():
    variations = identify_variations(dict.fromkeys(["kt=-0.5", "kt=0.5", "kt 0.5", "a/b"], ""))
    actual = [name.removeprefix("LHEWeight_") for name in variations.branch_names]
    assert actual == ["kt_m0p5", "kt_0p5", "kt_0p5__2", "a_b"]


def test_eft_terms_are_solved_from_points_in_the_couplings(convert_content):
    events, _ = convert_content(build_eft_file(), pythia=NO_SHOWER_COMMANDS, eft=EFT_POINTS)
    actual = np.stack([np.asarray(events[branch]) for branch in ("genWeight", *EFT_BRANCHES)], axis=1)
    assert actual == pytest.approx(np.array(EFT_EVENTS), abs=1e-5)


def test_metadata_with_variations_round_trips_through_json(tmp_path):
    path = tmp_path / "in.lhe"
    path.write_bytes(build_eft_file())
    metadata = scan_generator_file(path, ())
    adapter = TypeAdapter(type(metadata))
    assert adapter.validate_json(adapter.dump_json(metadata)) == metadata


@pytest.mark.parametrize(
    ("eft_points", "message"),
    [
        ({"a": (1, 1)}, "two weights"),
        ({"a": (1, 1), "b": (2, 2)}, "different κt/κg"),
        ({"a": (1, 1), "cc": (0, 1)}, "did you mean 'c'"),
        (EFT_POINTS | {"b": (0.5, 2)}, "aren't quadratic"),
    ],
)
def test_rejects_invalid_eft_points(convert_content, eft_points, message):
    with pytest.raises(UserError, match=rf"in\.lhe.*{message}"):
        convert_content(build_eft_file(), pythia=NO_SHOWER_COMMANDS, eft=eft_points)
