"""Who is timed, with which settings, and the commands that start each."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Callable

from .cluster import local_workers
from .processes import Command

ONE_HOST = "one-host"
TCP = "tcp"

# The peers allocate scratch memory in every call. By default malloc hands it back to the kernel each time, and the
# next call pays for the page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}

SEGMENTED_RING = {"coll_tuned_use_dynamic_rules": 1, "coll_tuned_allreduce_algorithm": 5,
                  "coll_tuned_allreduce_algorithm_segmentsize": 256 << 10}
COPY_THROUGH = {"btl_vader_single_copy_mechanism": "none", "btl_vader_eager_limit": 32 << 10}
LARGE_EAGER = {"btl_tcp_eager_limit": 1 << 20, "btl_tcp_rndv_eager_limit": 1 << 20, "btl_tcp_max_send_size": 4 << 20}

OPEN_MPI_TRANSPORTS = {ONE_HOST: "self,vader", TCP: "self,tcp"}
OPEN_MPI_SETTINGS = {
    ONE_HOST: {"default": {}, "segmented ring": SEGMENTED_RING, "copy-through": COPY_THROUGH,
               "segmented, copy-through": SEGMENTED_RING | COPY_THROUGH},
    TCP: {"default": {}, "segmented ring": SEGMENTED_RING, "large eager limit": LARGE_EAGER},
}


@dataclass(frozen=True)
class Setup:
    programs: Path
    ranks: int
    sizes: list
    bound: bool  # false when there are more ranks than cores


@dataclass(frozen=True)
class Contestant:
    link: str  # only contestants on the same link are compared
    name: str
    is_peer: bool
    commands: Callable  # from a Setup and an empty folder to the processes of one run


def contestants_on(link):
    if link == ONE_HOST:
        own = {"threads": _lockstep_threads,
               "processes, allocate": partial(_lockstep_processes, "allocate", "auto"),
               "processes, own buffers": partial(_lockstep_processes, "private", "auto")}
    else:
        own = {"processes, own buffers": partial(_lockstep_processes, "private", "tcp")}
    peers = {f"Open MPI, {name}": partial(_open_mpi, {"btl": OPEN_MPI_TRANSPORTS[link]} | settings)
             for name, settings in OPEN_MPI_SETTINGS[link].items()}
    if link == TCP:
        peers |= {f"Gloo, {algorithm}": partial(_gloo, algorithm) for algorithm in ("ring", "bcube")}
    return ([Contestant(link, f"lockstep, {name}", False, commands) for name, commands in own.items()] +
            [Contestant(link, name, True, commands) for name, commands in peers.items()])


def _all_reduce_bench(setup, *flags):
    return [setup.programs / "all_reduce_bench", "--json", "--sizes", ",".join(map(str, setup.sizes)),
            *(["--bind"] if setup.bound else []), *flags]


def _lockstep_threads(setup, _folder):
    return [Command(_all_reduce_bench(setup, "--distribute", "mirror", "--nthreads", setup.ranks))]


def _lockstep_processes(memory, transport, setup, _folder):
    return local_workers(_all_reduce_bench(setup, "--distribute", "multi", "--memory", memory), setup.ranks, transport)


def _open_mpi(settings, setup, folder):
    parameters = {"pml": "ob1", "btl_tcp_if_include": "lo", "oob_tcp_if_include": "lo",
                  "mpi_yield_when_idle": int(not setup.bound)} | settings
    arguments = ["mpirun", "--allow-run-as-root", "--host", f"localhost:{setup.ranks}", "-n", setup.ranks,
                 "--oversubscribe", "--bind-to", "none"]  # mpi_peer binds itself, as all_reduce_bench does
    for name, value in parameters.items():
        arguments += ["--mca", name, value]
    arguments += [setup.programs / "mpi_peer", "bound" if setup.bound else "unbound", *setup.sizes]
    return [Command(arguments, KEEP_FREED_MEMORY | {"TMPDIR": folder})]


def _gloo(algorithm, setup, folder):
    # Never bound: a helper thread in each rank does Gloo's I/O, and would have to share its caller's core.
    return [Command([setup.programs / "gloo_peer", rank, setup.ranks, folder, algorithm, *setup.sizes],
                    KEEP_FREED_MEMORY) for rank in range(setup.ranks)]
