"""Who is timed, and the commands that start each."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Callable

from . import settings
from .calls import COLLECTIVES
from .cluster import local_workers
from .processes import Command
from .settings import ONE_HOST, TCP

LOCKSTEP = "lockstep"
THREADS = "threads"
ALLOCATE = "processes, allocate"
OWN_BUFFERS = "processes, own buffers"
MEMORIES = {"threads": THREADS, "allocate": ALLOCATE, "own": OWN_BUFFERS}

# The peers allocate scratch memory in every call. By default malloc hands it back to the kernel each time, and the
# next call pays for the page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": 0, "MALLOC_TRIM_THRESHOLD_": 1 << 32}


@dataclass(frozen=True)
class Setup:
    programs: Path
    link: str
    ranks: int
    bound: bool  # false when there are more ranks than cores

    @property
    def case(self):
        return self.link, self.ranks, self.bound

    @property
    def binding(self):
        return "bound" if self.bound else "unbound"


@dataclass(frozen=True)
class Contestant:
    library: str
    setting: str
    commands: Callable  # from the rows, the flags for the repetitions and an empty folder to the processes of one run
    collectives: tuple = COLLECTIVES

    @property
    def name(self):
        return f"{self.library}, {self.setting}"


def own_contestants(setup, memories):
    commands = {OWN_BUFFERS: partial(_lockstep_processes, setup, "private")}
    if setup.link == ONE_HOST:
        commands = {THREADS: partial(_lockstep_threads, setup),
                    ALLOCATE: partial(_lockstep_processes, setup, "allocate")} | commands
        commands = {MEMORIES[name]: commands[MEMORIES[name]] for name in memories}
    return [Contestant(LOCKSTEP, name, command) for name, command in commands.items()]


def peer_contestants(setup, installed):
    case = (setup.link, not setup.bound)
    sweeps = [("Open MPI", partial(_open_mpi, "mpirun", "mpi_peer"),
               settings.open_mpi(*case, installed.system_open_mpi_version))]
    if other := installed.open_mpi:
        sweeps.append((f"Open MPI {other.version}", partial(_open_mpi, other.launcher, "open_mpi_peer"),
                       settings.open_mpi(*case, other.version)))
    if installed.mpich:
        sweeps.append(("MPICH", partial(_mpich, installed.mpich), settings.mpich(*case)))
    if installed.oneccl:
        sweeps.append(("oneCCL", partial(_oneccl, installed.oneccl), settings.oneccl(*case)))
    if setup.link == TCP:
        sweeps.append(("Gloo", _gloo, settings.GLOO))
    return [Contestant(library, name, partial(commands, setup, setting), setting.collectives)
            for library, commands, sweep in sweeps for name, setting in sweep.items()]


def _all_reduce_bench(setup, rows, *flags):
    def listed(values):
        return ",".join(map(str, dict.fromkeys(values)))

    return [setup.programs / "all_reduce_bench", "--json", "--collective", listed(row.call.collective for row in rows),
            "--datatype", listed(row.call.datatype for row in rows), "--sizes", listed(row.size for row in rows),
            *(["--bind"] if setup.bound else []), *flags]


def _lockstep_threads(setup, rows, flags, _folder):
    return [Command(_all_reduce_bench(setup, rows, *flags, "--distribute", "mirror", "--nthreads", setup.ranks))]


def _lockstep_processes(setup, memory, rows, flags, _folder):
    return local_workers(_all_reduce_bench(setup, rows, *flags, "--distribute", "multi", "--memory", memory),
                         setup.ranks, "tcp" if setup.link == TCP else "auto")


def _open_mpi(launcher, program, setup, setting, rows, flags, folder):
    arguments = [launcher, "--allow-run-as-root", "--host", f"localhost:{setup.ranks}", "-n", setup.ranks,
                 "--oversubscribe", "--bind-to", "none"]  # mpi_peer binds itself, as all_reduce_bench does
    for name, value in setting.values.items():
        arguments += ["--mca", name, value]
    arguments += [setup.programs / program, setup.binding, setting.scatter, *flags, *rows]
    return [Command(arguments, KEEP_FREED_MEMORY | {"TMPDIR": folder})]


def _hydra(launcher, setup, program):
    return [launcher, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", setup.ranks,
            setup.programs / program, setup.binding]


def _mpich(mpich, setup, setting, rows, flags, _folder):
    return [Command([*_hydra(mpich.launcher, setup, "mpich_peer"), setting.scatter, *flags, *rows],
                    KEEP_FREED_MEMORY | setting.values)]


def _oneccl(oneccl, setup, setting, rows, flags, folder):
    def first_in(name, *folders):
        return {name: os.pathsep.join(map(str, filter(None, [*folders, os.environ.get(name)])))}

    mpi = oneccl.mpi_root
    paths = ({"CCL_ROOT": oneccl.root, "I_MPI_ROOT": mpi} | first_in("PATH", mpi / "bin") |
             first_in("LD_LIBRARY_PATH", mpi / "lib") |
             first_in("FI_PROVIDER_PATH", mpi / "lib/libfabric", mpi / "lib"))
    return [Command([*_hydra(mpi / "bin/mpiexec", setup, "oneccl_peer"), folder, *flags, *rows],
                    KEEP_FREED_MEMORY | paths | setting.values)]


def _gloo(setup, setting, rows, flags, folder):
    # Never bound: a helper thread in each rank does Gloo's I/O, and would have to share its caller's core.
    return [Command([setup.programs / "gloo_peer", rank, setup.ranks, folder, setting.values["algorithm"], *flags,
                     *rows], KEEP_FREED_MEMORY) for rank in range(setup.ranks)]
