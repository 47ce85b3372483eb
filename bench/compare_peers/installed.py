"""Finds the optional peers."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

NO_MPICH = "MPICH is left out: install Debian's libmpich-dev and mpich, or pass --mpich PREFIX."
NO_ONECCL = ("oneCCL is left out: pip install oneccl-cpu==2021.16.2 oneccl-cpu-devel==2021.16.2 in a virtual "
             "environment, and pass --oneccl with its folder, or set CCL_ROOT.")


class BadPrefix(Exception):
    """A folder that the user named does not hold the peer."""


@dataclass(frozen=True)
class Mpich:
    wrapper: Path
    launcher: Path


@dataclass(frozen=True)
class OpenMpi:
    wrapper: Path
    launcher: Path
    version: int


@dataclass(frozen=True)
class OneCcl:
    root: Path
    mpi_root: Path  # of Intel MPI, which starts the ranks and is one of oneCCL's transports


@dataclass(frozen=True)
class Installed:
    mpich: Optional[Mpich] = None
    oneccl: Optional[OneCcl] = None
    open_mpi: Optional[OpenMpi] = None  # beside the system's
    system_open_mpi_version: int = 4


def open_mpi_version(folder=None):
    """Of the Open MPI whose programs are in `folder`, or on the PATH. None if there is none."""
    program = shutil.which("ompi_info", path=folder)
    output = subprocess.run([program, "--version"], capture_output=True, text=True).stdout if program else ""
    found = re.search(r"Open MPI v(\d+)", output)
    return found and int(found[1])


def find_open_mpi(prefix):
    if not prefix:
        return None
    if not (version := open_mpi_version(prefix / "bin")):
        raise BadPrefix(f"--open-mpi: {prefix / 'bin'} has no ompi_info")
    return OpenMpi(prefix / "bin/mpicxx", prefix / "bin/mpirun", version)


def find_mpich(prefix):
    """Debian's names come first, since the plain ones there are Open MPI's."""
    path = prefix and prefix / "bin"
    for suffix in (".mpich", "") if prefix else (".mpich",):
        programs = [shutil.which(name + suffix, path=path) for name in ("mpicxx", "mpiexec")]
        if all(programs):
            return Mpich(*map(Path, programs))
    if prefix:
        raise BadPrefix(f"--mpich: {path} has no mpicxx and mpiexec")
    return None


def find_oneccl(prefix):
    root = prefix or os.environ.get("CCL_ROOT")
    if root and Path(root, "include/oneapi/ccl.hpp").exists():
        for mpi_root in filter(None, (root, os.environ.get("I_MPI_ROOT"))):
            if Path(mpi_root, "bin/mpiexec").exists():
                return OneCcl(Path(root), Path(mpi_root))
    if prefix:
        raise BadPrefix(f"--oneccl: {prefix} needs include/oneapi/ccl.hpp, and bin/mpiexec there or in I_MPI_ROOT")
    return None
