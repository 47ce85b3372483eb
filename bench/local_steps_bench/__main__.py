"""Runs and reports. Exits with 1 if a job failed, 2 for a bad flag, and 77 where it cannot make its network."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from compare_peers.flags import Parser, folder, number_from
from compare_peers.processes import JobFailed, exit_on_stop_signals
from link_bench.network import Network

from . import quality, speed
from .runs import write_text
from .shared_link import HOSTS, SharedLink

UNLIMITED_MEGABITS = 40_000


def parse_flags() -> argparse.Namespace:
    parser = Parser(
        prog="bench/run local-steps",
        allow_abbrev=False,
        description="Local steps on three network namespaces that share one queue.",
    )
    parser.add_argument("--steps", type=number_from(1, 10**8), metavar="N", help="of gpt (750; with --quality, 2000)")
    parser.add_argument(
        "--megabits", type=number_from(1, 10_000), default=50, metavar="N", help="the queue's rate (50)"
    )
    parser.add_argument(
        "--global-batch",
        type=number_from(HOSTS, 10**6),
        metavar="N",
        help="of gpt (the largest with which synchronous int8 waits 80%% of the time)",
    )
    parser.add_argument("--plots", type=folder, metavar="FOLDER", help="draw the loss against time there")
    parser.add_argument("--no-absence", action="store_true", help="leave out the run in which a worker is killed")
    group = parser.add_argument_group("what local steps cost, which needs no idle machine")
    group.add_argument("--quality", action="store_true", help="compare results and bytes, on a link without a limit")
    group.add_argument(
        "--variant",
        action="append",
        metavar="FLAGS",
        help='to compare with synchronous training; may be repeated ("--local-steps 32")',
    )
    group.add_argument("--seeds", type=number_from(1, 1000), default=3, metavar="N", help="runs of each (3)")
    group.add_argument("--epochs", type=number_from(1, 1000), default=5, metavar="N", help="of fashion_mnist (5)")
    group.add_argument("--only", choices=["fashion_mnist", "gpt"], help="one example instead of both")
    parser.add_argument("--bin", type=folder, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    flags: argparse.Namespace = parser.parse_args()
    return flags


def main() -> int:
    flags = parse_flags()
    if not flags.inside:
        # Everything happens in a new namespace, so the machine's own network is never touched.
        for unshare in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
            if subprocess.call([*unshare, "ip", "link", "add", "type", "ifb"], stderr=subprocess.DEVNULL) == 0:
                os.execvp("unshare", [*unshare, sys.executable, "-B", "-m", __package__, *sys.argv[1:], "--inside"])
        print("SKIPPED: bench/run local-steps needs network namespaces with an ifb device", file=sys.stderr)
        return 77
    try:
        with Network(HOSTS) as network, tempfile.TemporaryDirectory() as scratch:
            link = SharedLink(network, UNLIMITED_MEGABITS if flags.quality else flags.megabits)
            report = quality.report if flags.quality else speed.report
            for line in report(flags, link, write_text(Path(scratch) / "manual.txt")):
                print(line, flush=True)
    except JobFailed as failure:
        print(f"bench/run local-steps: {failure}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    exit_on_stop_signals()
    sys.exit(main())
