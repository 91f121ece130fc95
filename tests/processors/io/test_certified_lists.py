"""Certified-luminosity lists, as users have them."""

import json

import numpy as np
import pytest

from higgsjet.errors import UserError
from higgsjet.processors.blinding import DataSettings


@pytest.mark.parametrize("file_name", ["golden.json", "Cert_294927-306462_13TeV.txt", "Cert_271036-325175.json"])
def test_certified_list_covers_its_year_under_any_file_name(tmp_path, file_name):
    path = tmp_path / file_name
    path.write_text(json.dumps({"297050": [[1, 10]], "306460": [[1, 10]]}))
    settings = DataSettings(certified=str(path))
    runs_of_2017 = np.array([297046, 297050, 300000, 306462])
    assert settings.is_certified(runs_of_2017, np.ones(4)).tolist() == [False, True, False, False]
    for run in 284044, 315252:
        with pytest.raises(UserError, match=f"run {run} is beyond"):
            settings.is_certified(np.array([run]), np.ones(1))


def test_rejects_deeply_nested_certified_list(tmp_path):
    path = tmp_path / "golden.json"
    path.write_text("[" * 100_000)
    with pytest.raises(UserError, match="is not a certified-luminosity list"):
        DataSettings(certified=str(path)).is_certified(np.ones(1), np.ones(1))
