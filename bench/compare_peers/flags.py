"""The command line."""

import argparse
import re
from pathlib import Path

from . import results
from .calls import COLLECTIVES, DATATYPES
from .contestants import MEMORIES
from .settings import ONE_HOST, TCP

POWERS_OF_TWO = [1 << exponent for exponent in range(3, 27)]
MAX_BYTES = 1 << 30


class Parser(argparse.ArgumentParser):
    def error(self, message):
        self.exit(2, f"{self.prog}: {message}\n")


def parse_flags():
    parser = Parser(prog="bench/run peers", allow_abbrev=False,
                     description="Times lockstep's collectives beside those of Open MPI, MPICH, oneCCL and Gloo.")
    parser.add_argument("--ranks", type=_ranks, default=[2], metavar="N,...", help="threads or processes (2)")
    parser.add_argument("--rounds", type=number_from(0, 1000), default=3, metavar="N",
                        help="runs of each contestant, of which the median is kept; 0 only scouts (3)")
    for flag, choices in (("--collectives", COLLECTIVES), ("--types", DATATYPES)):
        parser.add_argument(flag, type=_some_of(choices), default=list(choices), metavar="NAME,...",
                            help=f"of {', '.join(choices)} (all)")
    parser.add_argument("--memory", type=_some_of(tuple(MEMORIES)), default=list(MEMORIES), metavar="NAME,...",
                        help=f"lockstep's contestants on one host, of {', '.join(MEMORIES)} (all)")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--sizes", type=_sizes, default="8,1K,16K,256K,4M,64M", metavar="SIZE,...",
                       help="in bytes, multiples of 4 up to 1G (%(default)s)")
    sizes.add_argument("--all-sizes", dest="sizes", action="store_const", const=POWERS_OF_TWO,
                       default=argparse.SUPPRESS, help="every power of two from 8 to 64M")
    parser.add_argument("--only", choices=[ONE_HOST, TCP], help="time one link instead of both")
    parser.add_argument("--lockstep-only", action="store_true", help="time no peer")
    parser.add_argument("--against", type=_saved, metavar="FILE",
                        help="time no peer, and take their times from a saved result")
    parser.add_argument("--without", action="append", default=[], metavar="LIBRARY",
                        help="leave out this peer, such as 'Open MPI' or Gloo; may be repeated")
    parser.add_argument("--open-mpi", type=folder, metavar="PREFIX", help="an Open MPI to time beside the system's")
    parser.add_argument("--mpich", type=folder, metavar="PREFIX", help="where MPICH is (Debian's, if installed)")
    parser.add_argument("--oneccl", type=folder, metavar="PREFIX", help="where oneCCL is (CCL_ROOT)")
    parser.add_argument("--scouting", type=_saved, metavar="FILE",
                        help="reuse the scouting of a saved result")
    parser.add_argument("--patience", type=number_from(1, 86400), default=3, metavar="SECONDS",
                        help="in scouting, how long a setting may take for one size of up to 4M (3)")
    parser.add_argument("--timeout", type=number_from(1, 86400), default=300, metavar="SECONDS",
                        help="the limit for one run of one contestant (300)")
    parser.add_argument("--bin", type=folder, metavar="FOLDER",
                        help="take the programs from here; install and build nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the table")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write that object to a file, after each case")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="draw an SVG for each case")
    parser.add_argument("--from", dest="saved", type=_saved, nargs="+", metavar="FILE",
                        help="time nothing; report saved results, with their rounds pooled")
    return parser.parse_args()


def number_from(least, most):
    def parse(text):
        if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)
    return parse


def _some_of(choices):
    def parse(text):
        for name in text.split(","):
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return [name for name in choices if name in text.split(",")]
    return parse


def _ranks(text):
    return list(dict.fromkeys(map(number_from(2, 256), text.split(","))))


def _saved(text):
    try:
        return results.from_json(Path(text).read_text())
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {text!r}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a result of --json") from None


def _sizes(text):
    return sorted({_size(item) for item in text.split(",")})


def _size(text):
    match = re.fullmatch("([0-9]{1,12})([KMG]?)", text.upper())
    size = int(match[1]) << {"": 0, "K": 10, "M": 20, "G": 30}[match[2]] if match else 0
    if not 4 <= size <= MAX_BYTES or size % 4:
        raise argparse.ArgumentTypeError(f"{text!r} is not a multiple of 4 bytes from 4 to 1G, such as 8, 16K or 4M")
    return size


def folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a folder")
    return Path(text).resolve()
