"""Extracting and running the manual's examples."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def list_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run_tutorial(tutorial, directory):
    """Save a tutorial's files in `directory`, run its commands there, and return their output."""
    page = ROOT / "docs" / tutorial
    text = page.read_text(encoding="utf-8")
    for name, content in re.findall(r"(?s)Save \w+ as `(\S+)`.*?```\w+\n(.*?)```", text):
        (directory / name).write_text(content, encoding="utf-8")
    shell_functions = (
        f'higgsjet() {{ "{sys.executable}" -m higgsjet "$@"; }}; python() {{ "{sys.executable}" "$@"; }}\n'
    )
    process = subprocess.run(
        ["bash", "-ec", shell_functions + "".join(list_code_blocks(page, "bash"))],
        cwd=directory,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
