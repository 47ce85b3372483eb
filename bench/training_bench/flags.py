"""The command line."""

import argparse
import sys

from compare_peers.flags import Parser, folder, number_from

from .trainers import WORKERS


def parse_flags():
    parser = Parser(prog="bench/run training", allow_abbrev=False,
                    description="Times fashion_mnist and PyTorch DDP with two workers, each as a share of two "
                                "processes that never talk.")
    parser.add_argument("--rounds", type=number_from(1, 1000), default=3, metavar="N",
                        help="runs of each job, of which the median is kept (3)")
    parser.add_argument("--epochs", type=number_from(1, 1000), default=2, metavar="N", help="in each run (2)")
    parser.add_argument("--global-batch", type=_batch, default=256, metavar="N",
                        help="examples a step, over both processes (256)")
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", metavar="FOLDER",
                        help="the IDX files (%(default)s)")
    peer = parser.add_mutually_exclusive_group()
    peer.add_argument("--python", default=sys.executable, metavar="PROGRAM", help="a Python with PyTorch (this one)")
    peer.add_argument("--lockstep-only", action="store_true", help="do not time PyTorch")
    parser.add_argument("--libtorch", type=folder, metavar="FOLDER", help="time the fashion_mnist_torch in this folder too")
    parser.add_argument("--no-bind", action="store_true", help="do not pin each process to a core")
    parser.add_argument("--timeout", type=number_from(1, 86400), default=300, metavar="SECONDS",
                        help="the limit for one run (300)")
    parser.add_argument("--bin", type=folder, metavar="FOLDER",
                        help="take fashion_mnist from here; install and build nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    return parser.parse_args()


def _batch(text):
    batch = number_from(WORKERS, 1_000_000)(text)
    if batch % WORKERS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a multiple of {WORKERS}")
    return batch
