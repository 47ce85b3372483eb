"""The command line."""

import argparse
import re
from pathlib import Path

from .contestants import ONE_HOST, TCP

POWERS_OF_TWO = [1 << exponent for exponent in range(3, 27)]
MAX_BYTES = 1 << 30


class _Parser(argparse.ArgumentParser):
    def error(self, message):
        self.exit(2, f"{self.prog}: {message}\n")


def parse_flags():
    parser = _Parser(prog="compare-peers", allow_abbrev=False,
                     description="Times lockstep's all-reduce beside Open MPI's and Gloo's, on this machine.")
    parser.add_argument("--ranks", type=_number(2, 256), default=2, metavar="N", help="threads or processes (2)")
    parser.add_argument("--rounds", type=_number(1, 1000), default=3, metavar="N",
                        help="runs of each contestant, of which the median is kept (3)")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--sizes", type=_sizes, default="8,1K,16K,256K,4M,64M", metavar="SIZE,...",
                       help="in bytes, multiples of 4 up to 1G (%(default)s)")
    sizes.add_argument("--all-sizes", dest="sizes", action="store_const", const=POWERS_OF_TWO,
                       default=argparse.SUPPRESS, help="every power of two from 8 to 64M")
    parser.add_argument("--only", choices=[ONE_HOST, TCP], help="time one link instead of both")
    parser.add_argument("--timeout", type=_number(1, 86400), default=300, metavar="SECONDS",
                        help="the limit for one run of one contestant (300)")
    parser.add_argument("--bin", type=_folder, metavar="FOLDER",
                        help="take the programs from here; install and build nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    return parser.parse_args()


def _number(least, most):
    def parse(text):
        if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)
    return parse


def _sizes(text):
    return [_size(item) for item in text.split(",")]


def _size(text):
    match = re.fullmatch("([0-9]{1,12})([KMG]?)", text.upper())
    size = int(match[1]) << {"": 0, "K": 10, "M": 20, "G": 30}[match[2]] if match else 0
    if not 4 <= size <= MAX_BYTES or size % 4:
        raise argparse.ArgumentTypeError(f"{text!r} is not a multiple of 4 bytes from 4 to 1G, such as 8, 16K or 4M")
    return size


def _folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
    return Path(text).resolve()
