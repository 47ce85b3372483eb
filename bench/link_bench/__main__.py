"""Runs and reports. Exits with 1 if a job failed, with 2 for a bad flag, and with 77 where it cannot make namespaces."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from compare_peers.cluster import local_workers
from compare_peers.flags import Parser, folder, number_from
from compare_peers.processes import JobFailed, exit_on_stop_signals, run_job

from .network import Network, restart_in_own_namespace

ROOT = Path(__file__).resolve().parents[2]
HOSTS = 4
TIMEOUT = 600
LEVELS = ("encrypt", "authenticate")


def parse_flags():
    parser = Parser(prog="bench/run link", allow_abbrev=False,
                    description="Times all-reduce, encryption, compression and buckets between network namespaces.")
    parser.add_argument("--megabits", type=number_from(10, 100_000), default=1000, metavar="N", help="each link's rate (1000)")
    parser.add_argument("--mebibytes", type=number_from(1, 256), default=16, metavar="N",
                        help="the buffer; the model for overlap is four times that (16)")
    parser.add_argument("--rounds", type=number_from(1, 1000), default=7, metavar="N", help="of which the median is kept (7)")
    parser.add_argument("--bin", type=folder, metavar="FOLDER", help="take link_bench_worker from here; build nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def measure(flags):
    def task(name, mebibytes=flags.mebibytes):
        return [(flags.bin or ROOT / "build/default/bin") / "link_bench_worker", name, mebibytes, flags.rounds]

    def seconds(commands):
        return json.loads(run_job(commands, TIMEOUT)[0])

    with Network(HOSTS) as network:
        found = {"layouts": {transport: seconds(local_workers(task("layouts"), 2, transport))
                             for transport in ("auto", "tcp")}}
        turns = [{level: seconds(network.workers(2, task("sizes"), {"LOCKSTEP_SECURITY": level})) for level in LEVELS}
                 for _ in range(flags.rounds)]
        found["unlimited"] = {level: {size: statistics.median(turn[level][size] for turn in turns)
                                      for size in turns[0][level]} for level in LEVELS}
        network.limit_links(flags.megabits)
        found["iperf3"] = network.iperf3_bytes_per_second(min(flags.rounds, 3), TIMEOUT)
        found["wires"] = seconds(network.workers(HOSTS, task("wires"), {}))
        found["overlap"] = seconds(network.workers(2, task("overlap", 4 * flags.mebibytes), {}))
        network.limit_connections(flags.megabits // 4)
        found["sockets"] = {count: seconds(network.workers(2, task("wires"), {"LOCKSTEP_SOCKETS": count}))["fp32"]
                            for count in ("1", "4")}
    return found


def as_table(flags, found):
    wires, overlap, sockets = found["wires"], found["overlap"], found["sockets"]
    bus = 2 * (HOSTS - 1) / HOSTS * (flags.mebibytes << 20) / wires["fp32"]
    hidden = (overlap["backward"] + overlap["communication"] - overlap["both"]) / overlap["communication"]

    def times(named):
        return ", ".join(f"{name} {1e3 * value:.1f} ms" for name, value in named.items())

    def unlimited(level):
        large, small = found["unlimited"][level]["large"], found["unlimited"][level]["1000 small"]
        return (f"  {level}: {flags.mebibytes} MiB in {1e3 * large:.1f} ms ({(flags.mebibytes << 20) / large / 1e6:.0f} MB/s), "
                f"one float in {1e3 * small:.1f} us")

    return "\n".join([
        "2 hosts on an unlimited link, by LOCKSTEP_SECURITY:", *map(unlimited, LEVELS),
        f"{HOSTS} hosts on {flags.megabits} Mb/s links, encrypted, {flags.mebibytes} MiB: {times(wires)}",
        f"  bus bandwidth {bus / 1e6:.1f} MB/s, which is {bus / found['iperf3']:.1%} of iperf3's {found['iperf3'] / 1e6:.1f}",
        f"  speed-up with bf16 {wires['fp32'] / wires['bf16']:.2f}x, with int8 {wires['fp32'] / wires['int8']:.2f}x",
        f"Buckets on 2 hosts, {4 * flags.mebibytes} layers of 1 MiB: {times(overlap)}",
        f"  {hidden:.1%} of the communication is hidden",
        f"2 hosts, {flags.megabits // 4} Mb/s for each connection: 4 sockets are {sockets['1'] / sockets['4']:.2f}x as fast as 1",
        f"{4 * flags.mebibytes} tensors in 2 processes, shared memory: {times(found['layouts']['auto'])}",
        f"The same over loopback TCP: {times(found['layouts']['tcp'])}"])


def main():
    flags = parse_flags()
    if not flags.inside:
        if not flags.bin and subprocess.call([ROOT / "bench/link_bench/build"], stdout=sys.stderr) != 0:
            return 1
        restart_in_own_namespace("link_bench")
        print("SKIPPED: bench/run link needs network namespaces joined by veth pairs", file=sys.stderr)
        return 77
    try:
        found = measure(flags)
    except JobFailed as failure:
        print(f"bench/run link: {failure}", file=sys.stderr)
        return 1
    print(json.dumps(found) if flags.json else as_table(flags, found))
    return 0


if __name__ == "__main__":
    exit_on_stop_signals()
    sys.exit(main())
