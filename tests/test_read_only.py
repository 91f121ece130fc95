"""The package in a batch job's container: it can't write to its own directory, and it has no home."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import higgsjet

# Root drops its capabilities instead of changing user, since another user may have no access to root's Python.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.getuid() == 0 else []
SCRIPT = """
import os, sys
import higgsjet
from higgsjet.processors.execution.executor import Executor

if __name__ == "__main__":
    import numpy as np
    from higgsjet.analysis.kinematics import compute_rapidity
    from higgsjet.models.backend import keras
    from matplotlib.figure import Figure

    assert higgsjet.__file__.startswith(sys.argv[1]) and not os.access(higgsjet.__path__[0], os.W_OK)
    Figure().text(0, 0, keras.__name__).figure.savefig("figure.png")
    with Executor(workers=2) as executor:
        arguments = [(np.array([[1], [0], [np.sinh(2)], [np.cosh(2)]]),)] * 2
        print(*(rapidity[0].round(3) for rapidity in executor.map(compute_rapidity, arguments)))
"""


@pytest.mark.slow
@pytest.mark.skipif(bool(UNPRIVILEGED) and not shutil.which("setpriv"), reason="root needs setpriv for this")
def test_read_only_install_runs_without_a_home_directory():
    with tempfile.TemporaryDirectory() as name:
        install = Path(name, "install")
        work = Path(name, "work")
        shutil.copytree(higgsjet.__path__[0], install / "higgsjet", ignore=shutil.ignore_patterns("__pycache__"))
        (install / "script.py").write_text(SCRIPT)
        work.mkdir()
        work.chmod(0o777)
        for path in (Path(name), install, *install.rglob("*")):
            path.chmod(0o555)
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(install),
            "PYTHONPATH": str(install),
            "TMPDIR": str(work),
        }
        command_line = [*UNPRIVILEGED, sys.executable, install / "script.py", install]
        process = subprocess.run(command_line, env=environment, cwd=work, capture_output=True, text=True, timeout=300)
        assert (process.stderr, process.stdout) == ("", "2.0 2.0\n")
        assert not list(work.glob("higgsjet-*"))
