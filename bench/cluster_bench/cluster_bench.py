#!/usr/bin/env python3
"""Times how soon local workers finish their first collective, and how soon the survivors of a kill throw or train on.

Exits with 1 if a job went wrong. A missed aim is reported, and is no error.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import secrets
import select
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Optional

KILL_AIMS_MS = {"kill": 100, "recovery": 1000}
START_AIMS_MS = {2: 50, 64: 3000}
KILL_WORKERS = {"kill": 3, "recovery": 4}
WORKER_FLAGS = {"start": [], "kill": ["--until-failure"], "recovery": ["--elastic"], "elastic start": ["--form-elastic"]}
FORMING_AIM = 3  # times as long as mirrored workers take


class JobFailed(Exception):
    """Says which worker did what, and quotes its standard error."""


@dataclass
class Case:
    measure: str  # a key of WORKER_FLAGS
    workers: int
    transport: str
    secret: bool
    victim: Optional[int] = None

    @property
    def aim_ms(self):
        return KILL_AIMS_MS.get(self.measure, START_AIMS_MS.get(self.workers))


class Worker:
    """A process that does not outlive `resources`."""

    def __init__(self, rank, command, variables, resources):
        self.rank = rank
        self.errors = resources.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        self.process = resources.enter_context(subprocess.Popen(
            command, env=variables, bufsize=0, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=self.errors))
        resources.callback(self.process.kill)

    def event(self, expected, deadline):
        """The time and the text of the next line."""
        if not select.select([self.process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
            raise self.failure("timed out")
        words = self.process.stdout.readline().decode(errors="replace").split(" ", 2)
        if words[0] != expected:
            raise self.failure(f'did not report "{expected}"')
        return int(words[1]), words[2].strip()

    def failure(self, what):
        self.errors.seek(0)
        return JobFailed(f"worker {self.rank} {what}\n{self.errors.read()}".strip())


def reserve_address(resources):
    """A loopback port that is bound but not listening: a worker can listen on it, and nothing else is given it."""
    holder = resources.enter_context(socket.socket())
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return f"127.0.0.1:{holder.getsockname()[1]}"


def environments(case, resources):
    """Each worker's variables. Hardly any are inherited, so that no launcher's can redirect the job."""
    common = {"LOCKSTEP_TRANSPORT": case.transport}
    if case.secret:
        common["LOCKSTEP_SECRET"] = secrets.token_hex(16)
    for name in ("LD_LIBRARY_PATH", "HOME", "XDG_CONFIG_HOME"):  # without a secret, the key is in the user's key file
        if name in os.environ:
            common[name] = os.environ[name]
    cluster = {"worker": [reserve_address(resources) for _ in range(case.workers)]}
    return [common | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})}
            for rank in range(case.workers)]


def time_round(case, program, timeout):
    """Milliseconds from before the first exec, or from before the kill, to the last worker's report."""
    with contextlib.ExitStack() as resources:
        command = [program, *WORKER_FLAGS[case.measure]]
        variables = environments(case, resources)
        deadline = time.monotonic() + timeout
        began = time.monotonic_ns()
        workers = [Worker(rank, command, own, resources) for rank, own in enumerate(variables)]
        ends = [worker.event("reduced", deadline)[0] for worker in workers]
        if case.victim is not None:
            victim = workers.pop(case.victim)
            time.sleep(random.uniform(0.05, 0.1))  # at no fixed phase of the workers' own timers
            began = time.monotonic_ns()
            victim.process.kill()
            ends = [blamed_at(worker, victim, deadline) if case.measure == "kill" else worker.event("resumed", deadline)[0]
                    for worker in workers]
        return (max(ends) - began) / 1e6


def blamed_at(survivor, victim, deadline):
    at, error = survivor.event("lost", deadline)
    if not error.startswith(f"lockstep: worker {victim.rank} "):
        raise survivor.failure(f"did not name worker {victim.rank}: {error}")
    return at


def cases_of(flags):
    for secret in (False, True):
        for workers in flags.workers:
            yield Case("start", workers, "auto", secret)
        for measure, transport, victim in itertools.product(KILL_WORKERS, ("auto", "tcp"), (0, 1)):
            yield Case(measure, KILL_WORKERS[measure], transport, secret, victim)


def result_of(case, flags):
    times = [round(time_round(case, flags.worker, flags.timeout), 3) for _ in range(flags.rounds)]
    return asdict(case) | {"rounds_ms": times, "median_ms": statistics.median(times), "worst_ms": max(times),
                           "aim_ms": case.aim_ms, "met": None if case.aim_ms is None else max(times) <= case.aim_ms}


def forming_of(flags):
    """The first collective of mirrored and of elastic workers, in jobs that take turns."""
    cases = [Case(measure, flags.forming, "auto", False) for measure in ("start", "elastic start")]
    mirrored, elastic = zip(*([round(time_round(case, flags.worker, flags.timeout), 3) for case in cases]
                              for _ in range(flags.rounds)))
    ratio = statistics.median(elastic) / statistics.median(mirrored)
    return {"workers": flags.forming, "mirrored_ms": mirrored, "elastic_ms": elastic, "ratio": ratio, "met": ratio <= FORMING_AIM}


def as_table(report):
    row = "{:<24} {:>7}  {:<13}  {:<6} {:>9} {:>9} {:>6}  {}".format
    lines = [f"# {report['cores']} usable cores, load {report['load']}, {report['rounds']} rounds; times in ms",
             row("measure", "workers", "transport", "secret", "median", "worst", "aim", "")]
    for result in report["results"]:
        victim = "chief" if result["victim"] == 0 else "peer"
        name = {"start": "first collective", "kill": f"error after {victim}'s kill",
                "recovery": f"step after {victim}'s kill"}[result["measure"]]
        lines.append(row(name, result["workers"], "TCP" if result["transport"] == "tcp" else "shared memory",
                         "yes" if result["secret"] else "no", f"{result['median_ms']:.1f}", f"{result['worst_ms']:.1f}",
                         result["aim_ms"] or "", {None: "", True: "met", False: "MISSED"}[result["met"]]))
    forming = report["forming"]
    lines.append(f"{forming['workers']} workers form in a median {statistics.median(forming['elastic_ms']):.1f} ms if elastic, "
                 f"{statistics.median(forming['mirrored_ms']):.1f} ms if mirrored: {forming['ratio']:.2f}x, "
                 f"aim {FORMING_AIM}x {'met' if forming['met'] else 'MISSED'}")
    return "\n".join(line.rstrip() for line in lines)


def at_least(least):
    def integer(text):
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more")
        return int(text)
    return integer


def parse_flags():
    parser = argparse.ArgumentParser(prog="bench/run cluster", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--workers", type=at_least(2), nargs="+", default=list(START_AIMS_MS),
                        help="the sizes of the clusters whose start is timed")
    parser.add_argument("--forming", type=at_least(2), default=128, metavar="WORKERS",
                        help="the size at which elastic workers' start is compared with mirrored ones'")
    parser.add_argument("--rounds", type=at_least(1), default=9, help="jobs for each row")
    parser.add_argument("--timeout", type=at_least(1), default=60, help="seconds that one job may take")
    parser.add_argument("--worker", type=Path, required=True,
                        help="the worker program")
    parser.add_argument("--json", action="store_true", help="print JSON, with every round's time")
    return parser.parse_args()


def main():
    flags = parse_flags()
    report = {"cores": len(os.sched_getaffinity(0)), "load": round(os.getloadavg()[0], 2), "rounds": flags.rounds}
    try:
        report["results"] = [result_of(case, flags) for case in cases_of(flags)]
        report["forming"] = forming_of(flags)
    except (JobFailed, OSError) as error:
        print(f"cluster_bench: {error}", file=sys.stderr)
        return 1
    print(json.dumps(report, indent=2) if flags.json else as_table(report))
    return 0


if __name__ == "__main__":
    # As an exception, a signal unwinds through the code that stops the workers.
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop_signal) != signal.SIG_IGN:
            signal.signal(stop_signal, lambda number, _frame: sys.exit(128 + number))
    sys.exit(main())
