"""The settings that are swept for each peer. Each function returns them by name.

A setting picks an algorithm for several collectives at once, so that one launch tries them all. Those that are likely
to be hopeless come last, when the scouting has something to hold them against.
"""

from typing import NamedTuple

from .calls import COLLECTIVES, REDUCING

ONE_HOST = "one-host"
TCP = "tcp"


class Setting(NamedTuple):
    values: dict
    collectives: tuple = COLLECTIVES  # those that it makes a difference to
    scatter: str = "blocks"  # MPI_Reduce_scatter_block, or "counts" for MPI_Reduce_scatter

    def plus(self, values):
        return self._replace(values=self.values | values)


GLOO = {"ring": Setting({"algorithm": "ring"}),
        **{name: Setting({"algorithm": name}, REDUCING) for name in ("bcube", "halving-doubling")}}

MPI_NAMES = {"allreduce": "all_reduce", "allgather": "all_gather", "bcast": "broadcast", "alltoall": "all_to_all",
             "reduce_scatter": "reduce_scatter", "reduce_scatter_block": "reduce_scatter"}


def _algorithms(values, chosen):
    return Setting(values, tuple(MPI_NAMES[name] for name in chosen),
                   "counts" if "reduce_scatter" in chosen else "blocks")


def open_mpi(link, crowded, version=4):
    """MCA parameters. `crowded` says that there are more ranks than cores."""
    def tuned(segment_kib=0, **chosen):
        return _algorithms({"coll_tuned_use_dynamic_rules": 1} |
                           {f"coll_tuned_{name}_algorithm": number for name, number in chosen.items()} |
                           {f"coll_tuned_{name}_algorithm_segmentsize": segment_kib << 10
                            for name in ("allreduce", "bcast")}, chosen)

    # The numbers are those of `ompi_info --param coll tuned --level 9`.
    doubling = tuned(allreduce=3, allgather=3, bcast=1, reduce_scatter_block=3, alltoall=1)
    segmented = tuned(256, allreduce=5, allgather=4, bcast=3, reduce_scatter=3, alltoall=2)
    sweep = {"default": Setting({}), "recursive doubling": doubling,
             "ring": tuned(allreduce=4, allgather=4, bcast=9, reduce_scatter=3, alltoall=2),
             "Rabenseifner": tuned(allreduce=6, allgather=2, bcast=6, reduce_scatter_block=4, alltoall=3),
             "64 KiB segments": tuned(64, allreduce=5, bcast=5, reduce_scatter=2),
             "256 KiB segments": segmented._replace(collectives=("all_reduce", "broadcast")),
             "1024 KiB segments": tuned(1024, allreduce=5)}
    shared = "sm" if version >= 5 else "vader"
    if link == ONE_HOST:
        eager = {f"btl_{shared}_eager_limit": 32 << 10}
        copy_through = eager | ({"smsc": "^cma"} if version >= 5 else {"btl_vader_single_copy_mechanism": "none"})
        sweep |= {"large eager limit": Setting(eager), "copy-through": Setting(copy_through),
                  "copy-through, recursive doubling": doubling.plus(copy_through),
                  "copy-through, 256 KiB segments": segmented.plus(copy_through),
                  "coll sm": Setting({"coll_sm_priority": 100}, ("all_reduce", "broadcast"))}
    else:
        eager = {"btl_tcp_eager_limit": 1 << 20, "btl_tcp_rndv_eager_limit": 1 << 20, "btl_tcp_max_send_size": 4 << 20}
        sweep |= {"large eager limit": Setting(eager), "large eager limit, 256 KiB segments": segmented.plus(eager),
                  **{f"{count} links": Setting({"btl_tcp_links": count}) for count in (2, 4)}}
    control = {"oob_tcp_if_include": "lo"} if version < 5 else {}  # version 5 refuses loopback for that
    return _with({"pml": "ob1", "btl": f"self,{shared}" if link == ONE_HOST else "self,tcp", "btl_tcp_if_include": "lo",
                  "mpi_yield_when_idle": int(crowded)} | control, sweep)


def mpich(link, crowded):
    """Environment variables."""
    def cvars(**values):
        return {f"MPIR_CVAR_{name}": value for name, value in values.items()}

    def forced(**chosen):
        return _algorithms(cvars(DEVICE_COLLECTIVES="none", COLLECTIVE_FALLBACK="silent",
                                 **{f"{name.upper()}_INTRA_ALGORITHM": own for name, own in chosen.items()}), chosen)

    sweep = {"default": Setting({}),
             "recursive doubling": forced(allreduce="recursive_doubling", allgather="recursive_doubling",
                                          bcast="binomial", reduce_scatter_block="recursive_halving",
                                          alltoall="scattered"),
             "reduce-scatter": forced(allreduce="reduce_scatter_allgather", allgather="brucks",
                                      bcast="scatter_recursive_doubling_allgather", alltoall="brucks"),
             "ring": forced(allreduce="ring", allgather="ring", bcast="scatter_ring_allgather",
                            reduce_scatter_block="pairwise", alltoall="pairwise"),
             **{f"recexch {radix}": forced(allreduce="recexch").plus(cvars(ALLREDUCE_RECEXCH_KVAL=radix))
                for radix in (2, 4)}}
    if link == ONE_HOST:
        common = cvars(CH4_CMA_ENABLE=1) | {"UCX_TLS": "self,sm"}
        no_cma = cvars(CH4_CMA_ENABLE=0, CH4_SHM_POSIX_IQUEUE_CELL_SIZE=32 << 10)
        sweep |= {"no CMA": Setting(no_cma), "reduce-scatter, no CMA": sweep["reduce-scatter"].plus(no_cma),
                  **{f"{kib} KiB buffers": Setting(cvars(REDUCE_INTRANODE_BUFFER_TOTAL_SIZE=kib << 10,
                                                         BCAST_INTRANODE_BUFFER_TOTAL_SIZE=kib << 10),
                                                   ("all_reduce", "broadcast")) for kib in (256, 1024)}}
    else:
        common = cvars(NOLOCAL=1) | {"UCX_TLS": "self,tcp"}
        sweep |= {f"OFI, {name}": sweep[name].plus(cvars(CH4_NETMOD="ofi"))
                  for name in ("default", "recursive doubling", "ring")}
    if crowded:
        throttle = cvars(CH4_PROGRESS_THROTTLE=1, CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=1, POSIX_POLL_FREQUENCY=1)
        sweep = _with(throttle, sweep) | {"spinning": Setting({})}
    return _with(common | {"UCX_NET_DEVICES": "lo", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}, sweep)


def oneccl(link, crowded):
    """Environment variables. It has no send that waits for its receiver."""
    plain = Setting({}, tuple(name for name in COLLECTIVES if name != "send_receive"))
    mpi = plain.plus({"CCL_ATL_TRANSPORT": "mpi"})
    ofi = plain.plus({"CCL_ATL_TRANSPORT": "ofi", "CCL_ATL_SHM": int(link == ONE_HOST)})
    yielding = {"CCL_YIELD": "sched_yield", "CCL_SPIN_COUNT": 1, "I_MPI_THREAD_YIELD": 2, "I_MPI_SPIN_COUNT": 1}
    sweep = {"MPI": mpi, "OFI": ofi,
             **{f"OFI, {name.replace('_', ' ')}": Setting(ofi.values | {"CCL_ALLREDUCE": name}, ("all_reduce",))
                for name in ("recursive_doubling", "nreduce", "rabenseifner", "ring")}}
    # The worker thread wants a core of its own. Without it the caller does the work, but then never yields.
    no_worker = {"CCL_WORKER_OFFLOAD": 0}
    if crowded:
        sweep = _with(yielding, sweep | {"MPI, no worker": mpi.plus(no_worker)})
    else:
        sweep = _with(no_worker, sweep) | {"MPI, yielding worker": mpi.plus(yielding), "default": plain}
    return _with({"I_MPI_FABRICS": "shm" if link == ONE_HOST else "ofi", "I_MPI_PIN": 0, "FI_PROVIDER": "tcp",
                  "FI_TCP_IFACE": "lo", "CCL_KVS_IFACE": "lo"}, sweep)


def _with(common, sweep):
    return {name: own._replace(values=common | own.values) for name, own in sweep.items()}
