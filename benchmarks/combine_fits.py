"""Runs CMS's Combine on a datacard. `text2workspace.py` and `combine` are in PATH, or are run by COMBINE_LAUNCHER."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import uproot


class CombineCard:
    """A datacard whose RooFit workspace is built on construction, in `output_directory`."""

    def __init__(self, card: Path, output_directory: Path) -> None:
        self.output_directory = output_directory
        output_directory.mkdir(parents=True, exist_ok=True)
        self._run_program("text2workspace.py", str(card.resolve()), "--no-wrappers", "-o", "workspace.root")

    def _run_program(self, *command: str) -> None:
        launcher = os.environ.get("COMBINE_LAUNCHER", "").split()
        subprocess.run([*launcher, *command], cwd=self.output_directory, check=True, capture_output=True)

    def _run_method(self, method: str, options: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the branches of the tree that Combine's `method` writes."""
        self._run_program("combine", "-M", method, "workspace.root", *options)
        with uproot.open(self.output_directory / f"higgsCombineTest.{method}.mH120.root") as file:
            return file["limit"].arrays(library="np")

    def fit_parameters(self, names: Sequence[str], *options: str) -> dict[str, tuple[float, float, float]]:
        """Return the best fit and the ends of the 68% interval of each of `names`, which become the POIs."""
        precision = ["--robustFit", "1", "--setCrossingTolerance", "1e-4", "--cminDefaultMinimizerTolerance", "0.001"]
        branches = self._run_method(
            "MultiDimFit", ["--algo", "singles", "--redefineSignalPOIs", ",".join(names), *precision, *options]
        )
        return {name: (branches[name][0], branches[name].min(), branches[name].max()) for name in names}

    def compute_limits(self, *options: str) -> tuple[list[float], float]:
        """Return the expected 95% CLs limits from −2σ to +2σ, and the observed one."""
        precision = ["--rRelAcc", "0.001", "--rAbsAcc", "0"]
        *expected, observed = self._run_method("AsymptoticLimits", [*precision, *options])["limit"].tolist()
        return expected, observed

    def compute_significance(self, *options: str) -> float:
        return float(self._run_method("Significance", options)["limit"][0])
