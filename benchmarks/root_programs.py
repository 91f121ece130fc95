"""Compiling and running the C++ programs in benchmarks/rdataframe, and the input files that ROOT writes."""

import os
import subprocess
import sys
import zlib
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import awkward as ak
import correctionlib
import numpy as np

from higgsjet.files import write_atomically
from higgsjet.fingerprint import compute_checksum, compute_digest

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import nano
import toy_nanoaod

SOURCE_DIRECTORY = Path(__file__).parent / "rdataframe"
COMPRESSION_SETTINGS = {"ZSTD": 505, "LZMA": 209}
"""ROOT's codes for ZSTD at level 5, and for LZMA at level 9, which central NanoAOD has."""
DISTINCT_EVENT_COUNT = 40_000
EVENTS_PER_CLUSTER = 20_000
BRANCH_COUNT = 1500
HARD_EVENT_PERIOD = 10
"""One event in this many keeps its hard large jets."""
SOFT_JET_PT_FACTOR = 0.25
ROOT_LIBRARIES = (
    "Core",
    "RIO",
    "Tree",
    "Hist",
    "TreePlayer",
    "ROOTDataFrame",
    "ROOTVecOps",
    "MathCore",
    "Imt",
    "Thread",
)


@cache
def make_benchmark_events(seed):
    """Return toy branches, in which most events have only soft large jets, as in a real sample."""
    branches = toy_nanoaod.make_toy_events(DISTINCT_EVENT_COUNT, seed)
    is_hard = np.arange(DISTINCT_EVENT_COUNT) % HARD_EVENT_PERIOD == 0
    pt_factors = np.where(is_hard, 1, SOFT_JET_PT_FACTOR).astype(np.float32)
    return branches | {"FatJet": ak.with_field(branches["FatJet"], branches["FatJet"].pt * pt_factors, "pt")}


class RootInstallation(NamedTuple):
    """A conda environment with `root_base`. Programs and input files are cached in `cache_directory`."""

    prefix: Path
    cache_directory: Path
    seed: int

    def run_program(self, *command_line):
        """Run a program in the environment, and return its standard output."""
        sysroot = next(self.prefix.glob("*-conda-*/sysroot"))
        environment = os.environ | {"CONDA_PREFIX": str(self.prefix), "CONDA_BUILD_SYSROOT": str(sysroot)}
        environment["PATH"] = f"{self.prefix / 'bin'}{os.pathsep}{environment['PATH']}"  # for ROOT's interpreter
        arguments = [str(argument) for argument in command_line]
        return subprocess.run(arguments, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout

    def compile_program(self, name):
        """Return the executable of rdataframe/NAME.cpp, which is compiled unless it is cached."""
        source_path = SOURCE_DIRECTORY / f"{name}.cpp"
        executable = self.cache_directory / f"{name}-{compute_checksum(source_path)[:8]}"
        if executable.exists():
            return executable
        options = ["-O2", "-std=c++23", "-pthread", "-Wl,--allow-shlib-undefined"]
        for directory in self.prefix, Path(correctionlib.__file__).parent:
            options += [f"-I{directory}/include", f"-L{directory}/lib", f"-Wl,-rpath,{directory}/lib"]
        libraries = [f"-l{library}" for library in (*ROOT_LIBRARIES, "correctionlib")]
        compiler = next(self.prefix.glob("bin/*-conda-*-g++"))
        self.run_program(compiler, source_path, "-o", executable, *options, *libraries)
        return executable

    def write_input_file(self, compression, event_count):
        """Return a file that ROOT wrote, with `event_count` events that repeat `make_benchmark_events`."""
        branches = make_benchmark_events(self.seed)
        buffers = ak.to_buffers(ak.to_packed(ak.Array(branches)))[2]
        digest = compute_digest(list(branches), [zlib.crc32(buffer) for buffer in buffers.values()])[:8]
        wide_path = self.cache_directory / f"toy-{digest}-{compression}.root"
        path = wide_path.with_stem(f"{wide_path.stem}-{event_count}")
        writer = self.compile_program("write_nanoaod")
        if not wide_path.exists():
            with TemporaryDirectory() as directory, write_atomically(wide_path) as output_path:
                narrow_path = nano.write_events(Path(directory) / "narrow.root", branches)
                settings = (COMPRESSION_SETTINGS[compression], EVENTS_PER_CLUSTER, BRANCH_COUNT)
                self.run_program(writer, "widen", narrow_path, output_path, *settings)
        if not path.exists():
            with write_atomically(path) as output_path:
                self.run_program(writer, "replicate", wide_path, output_path, event_count // DISTINCT_EVENT_COUNT)
        return path
