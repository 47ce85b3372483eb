"""One run of one contestant."""

import json
import tempfile

from .processes import JobFailed, run_job
from .standings import Time

LARGEST_SMALL_SIZE = 4 << 20

# Every program takes the same flags for its repetitions.
FULL = ("--batches", 9, "--large-batches", 3, "--warmup_iters", 1)
SHORT = ("--batches", 5, "--large-batches", 2, "--warmup_iters", 1)


def time_once(contestant, setup, rows, repetitions, timeout, is_hopeless=None):
    """A Time by Row, or JobFailed. Rows are missing only if `is_hopeless` said so of the times up to then."""
    stopped = False

    def is_enough(output):
        nonlocal stopped
        stopped = is_hopeless(_times_in(output, rows, setup.ranks))
        return stopped

    with tempfile.TemporaryDirectory(prefix="compare-peers-") as folder:
        commands = contestant.commands(rows, repetitions, folder)
        output = run_job(commands, timeout, is_enough if is_hopeless else lambda output: False)[0]
    times = _times_in(output, rows, setup.ranks)
    if not times and not stopped:
        raise JobFailed(f"printed no report, but {output[:200]!r}")
    if len(times) < len(rows) and not stopped:
        raise JobFailed(f"did not report {next(row for row in rows if row not in times)}")
    return times


def _times_in(output, rows, ranks):
    """Reads the finished lines of JSON. The libraries print their warnings between them."""
    times = {}
    for line in output.split("\n")[:-1]:
        if not line.startswith("{"):
            continue
        try:
            report = json.loads(line)
            outcome = (report["ranks"], report["wrong"])
            for result in report["results"]:
                row = next(row for row in rows
                           if row.call == (result["collective"], result["type"]) and row not in times)
                if abs(result["size"] - row.size) >= 4 * ranks:  # a size is rounded to equal parts
                    raise JobFailed(f"reported {result['size']} bytes for {row}")
                times[row] = Time(result["time_us"], result["upper_bound"], tuple(filter(None, result["ping_ns"])))
        except (ValueError, KeyError, TypeError, StopIteration):
            raise JobFailed(f"printed no report, but {line[:200]!r}") from None
        # An mpirun of another MPI than the program's starts lone ranks, which would look very fast.
        if outcome != (ranks, 0):
            raise JobFailed(f"reported {outcome[0]} ranks and {outcome[1]} wrong elements, not {ranks} and 0")
    return times
