"""Compiles one file, and measures the processor time."""

import os
import resource
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

CXX = os.environ.get("CXX", "g++")
NVCC = os.environ.get("NVCC", "nvcc")


class CommandError(Exception):
    """A compiler, git or tar could not be started, or failed."""


@dataclass(frozen=True)
class Source:
    """A file to compile, which is a row of the table."""

    name: str
    path: Path
    macros: tuple[str, ...] = ()

    @property
    def needs_nvcc(self) -> bool:
        return self.path.suffix == ".cu"


@dataclass(frozen=True)
class Mode:
    """A version of the library and a way to use it, which is a column of the table."""

    name: str
    include: Path
    macros: tuple[str, ...] = ()


def run(*command: str | Path) -> str:
    """Returns the command's standard output."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise CommandError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise CommandError(f"status {done.returncode} from: {shlex.join(map(str, command))}\n{done.stderr}".rstrip())
    return done.stdout


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compile_seconds(source: Source, mode: Mode, output: Path) -> float:
    """The user and system time of the compiler, with all the programs that it starts."""
    compiler = [NVCC, "-ccbin", CXX, "-arch=sm_90"] if source.needs_nvcc else [CXX]
    macros = [f"-D{macro}" for macro in mode.macros + source.macros]
    before = children_seconds()
    run(*compiler, "-std=c++20", "-O2", f"-I{mode.include}", *macros, "-c", source.path, "-o", output)
    return children_seconds() - before
