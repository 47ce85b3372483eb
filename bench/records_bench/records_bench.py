#!/usr/bin/env python3
"""Times one thread reading cached TFRecords with checksums on, beside tf.data at its best setting.

Run it with a Python that has TensorFlow; with any other, it times lockstep alone.
Exits with 1 if a reader went wrong. A missed aim is reported, and is no error.
"""

import argparse
import importlib.util
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

AIM = 3
KIB = 1 << 10
MIB = 1 << 20
BUFFER_SIZES = (0, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB)
CONSUMERS = (("skip", 0), ("drain", 0), *itertools.product(("drain", "reduce", "loop"), (8, 64, 1024)))
FINALISTS = 3
MODES = {"read": "default", "map": "memory_map"}


class ReaderFailed(Exception):
    """Says which reader did what."""


@dataclass(frozen=True)
class Data:
    path: Path
    records: int
    record_bytes: int


def cache_from_disk(path):
    """As a second epoch finds a file. Pages that a writer has left are in smaller runs, which are slower to map."""
    with open(path, "rb", buffering=0) as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while file.read(1 << 20):
            pass


class Lockstep:
    def __init__(self, worker, as_written):
        self.worker = worker
        self.as_written = as_written

    def run(self, *words):
        ending = subprocess.run([self.worker, *map(str, words)], capture_output=True, text=True)
        if ending.returncode != 0:
            raise ReaderFailed(f"the worker failed to {words[0]}\n{ending.stderr}".strip())
        return ending.stdout

    def write(self, path, records, record_bytes):
        self.run("write", path, records, record_bytes)
        if not self.as_written:
            cache_from_disk(path)
        return Data(path, records, record_bytes)

    def read(self, data, mode):
        result = json.loads(self.run(mode, data.path))
        if (result["records"], result["bytes"]) != (data.records, data.records * data.record_bytes):
            raise ReaderFailed(f"lockstep read {result['records']} of {data.records} records, {result['bytes']} bytes")
        return result

    def notices(self, damaged, mode):
        try:
            self.read(damaged, mode)
        except ReaderFailed as error:
            return "fails its checksum" in str(error)
        return False


@dataclass(frozen=True)
class Setting:
    """One way to run tf.data. Only the consumer "loop" runs Python for each batch; the others stay in the runtime."""

    consumer: str
    batch: int  # 0 for single records
    buffer_size: int
    autotune: bool = False

    def __str__(self):
        return (f"{self.consumer}, {f'batch {self.batch}' if self.batch else 'no batch'}, "
                f"buffer {self.buffer_size // KIB} KiB, autotune {'on' if self.autotune else 'off'}")


class TfData:
    def __init__(self):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        import tensorflow
        self.tf = tensorflow

    def pass_over(self, data, setting):
        """A function that reads the whole of `data` and returns whether the count of elements was right."""
        tf = self.tf
        dataset = tf.data.TFRecordDataset(str(data.path), buffer_size=setting.buffer_size)
        elements = data.records
        if setting.batch:
            dataset, elements = dataset.batch(setting.batch), -(-elements // setting.batch)
        if setting.consumer == "drain":
            dataset = dataset.take(elements + 1)  # so that the skip below asks for each element, and drops it
        if setting.consumer in ("skip", "drain"):
            dataset, elements = dataset.skip(elements - 1), 1
        options = tf.data.Options()
        options.autotune.enabled = setting.autotune
        options.experimental_optimization.inject_prefetch = False  # a second thread
        dataset = dataset.with_options(options)
        if setting.consumer == "reduce":
            count = tf.function(lambda: dataset.reduce(0, lambda total, _: total + 1), autograph=False)
            count = count.get_concrete_function()
            return lambda: int(count()) == elements
        return lambda: sum(1 for _ in dataset) == elements

    def read(self, data, setting):
        run = self.pass_over(data, setting)
        wall, cpu = time.perf_counter(), time.process_time()
        if not run():
            raise ReaderFailed(f"tf.data ({setting}) gave the wrong number of elements")
        return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}

    def notices(self, damaged, setting):
        try:
            self.pass_over(damaged, setting)()
        except self.tf.errors.DataLossError:
            return True
        return False

    def tuned(self, data, damaged, clock):
        """The fastest few settings that check the data's checksums, and the seconds of all that were tried."""
        seconds = {}

        def ranked(settings):
            for setting in settings:
                if setting not in seconds and self.notices(damaged, setting):
                    seconds[setting] = min(self.read(data, setting)[clock] for _ in range(2))
            return sorted(seconds, key=seconds.get)

        best = ranked(Setting(*consumer, 256 * KIB) for consumer in CONSUMERS)[:2]
        best = ranked(Setting(each.consumer, each.batch, size) for each in best for size in BUFFER_SIZES)[:2]
        best = ranked(Setting(each.consumer, each.batch, each.buffer_size, autotune=True) for each in best)
        return best[:FINALISTS], seconds


def with_damage(data):
    """Flips a bit in the data of the first record."""
    content = bytearray(data.path.read_bytes())
    content[12] ^= 1
    data.path.write_bytes(content)
    return data


def rates(data, rounds):
    seconds = max(statistics.median(rounds), 1e-9)
    return {"rounds_s": rounds, "records_per_s": data.records / seconds,
            "mb_per_s": data.records * data.record_bytes / seconds / 1e6}


def result_of(record_bytes, flags, ours, theirs, folder):
    records = max(flags.mib * MIB // record_bytes // 10, 1)
    tenth = ours.write(folder / "tenth.tfrecord", records, record_bytes)
    data = ours.write(folder / "whole.tfrecord", 10 * records, record_bytes)
    damaged = with_damage(ours.write(folder / "damaged.tfrecord", 3, record_bytes))
    if not all(ours.notices(damaged, mode) for mode in MODES):
        raise ReaderFailed("lockstep did not notice a damaged record")
    result = {"record_bytes": record_bytes, "records": data.records, "lockstep": {}, "tf_data": None}

    finalists, tried = theirs.tuned(data, damaged, flags.clock) if theirs else ([], {})
    our_rounds, their_rounds = {mode: [] for mode in MODES}, {setting: [] for setting in finalists}
    for _ in range(flags.rounds):
        for mode, rounds in our_rounds.items():
            rounds.append(ours.read(data, mode)[flags.clock])
        for setting, rounds in their_rounds.items():
            rounds.append(theirs.read(data, setting)[flags.clock])
    for mode, name in MODES.items():
        peaks = {"1x": ours.read(tenth, mode)["peak_kib"], "10x": ours.read(data, mode)["peak_kib"]}
        result["lockstep"][name] = rates(data, our_rounds[mode]) | {"peak_kib": peaks, "ratio": None, "met": None}
    if theirs:
        best = min(finalists, key=lambda setting: statistics.median(their_rounds[setting]))
        result["tf_data"] = rates(data, their_rounds[best]) | {
            "setting": str(best), "tried": [asdict(setting) | {"seconds": tried[setting]} for setting in tried]}
        for own in result["lockstep"].values():
            own["ratio"] = own["mb_per_s"] / result["tf_data"]["mb_per_s"]
            own["met"] = own["ratio"] >= AIM
    return result


def as_table(report):
    row = "{:>12}  {:<8} {:>10} {:>7}  {}".format
    lines = [f"# {report['cores']} usable cores, load {report['load']}; {report['mib']} MiB, "
             f"median of {report['rounds']} rounds by {report['clock']} time",
             f"# TensorFlow {report['tensorflow']}" if report["tensorflow"] else
             "# this Python has no TensorFlow, so lockstep is timed alone",
             row("record bytes", "reader", "records/s", "MB/s", "")]
    for result in report["results"]:
        def add(name, rate, note):
            lines.append(row(result["record_bytes"], name, f"{rate['records_per_s']:.0f}", f"{rate['mb_per_s']:.0f}",
                             note))

        for name, own in result["lockstep"].items():
            add("lockstep", own,
                "{}; peak memory {1x} KiB, and {10x} KiB for 10 times the data".format(name, **own["peak_kib"]))
        if result["tf_data"]:
            add("tf.data", result["tf_data"], result["tf_data"]["setting"])
            lines += [row(result["record_bytes"], "ratio", "", f"{own['ratio']:.2f}",
                          f"{name}; aim {AIM}: {'met' if own['met'] else 'MISSED'}")
                      for name, own in result["lockstep"].items()]
    return "\n".join(line.rstrip() for line in lines)


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_flags():
    parser = argparse.ArgumentParser(prog="bench/run records", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--record-bytes", type=positive, nargs="+", default=[KIB, 100 * KIB], help="the record sizes")
    parser.add_argument("--mib", type=positive, default=512, help="the size of the file, which goes in TMPDIR")
    parser.add_argument("--rounds", type=positive, default=9, help="passes of each reader")
    parser.add_argument("--clock", choices=("wall", "cpu"), default="wall", help="cpu suits a busy machine")
    parser.add_argument("--as-written", action="store_true", help="leave the file cached as its writer did")
    parser.add_argument("--worker", type=Path, required=True,
                        help="the worker program")
    parser.add_argument("--json", action="store_true", help="print JSON, with every round and every setting tried")
    return parser.parse_args()


def main():
    flags = parse_flags()
    report = {"cores": len(os.sched_getaffinity(0)), "load": round(os.getloadavg()[0], 2), "mib": flags.mib,
              "rounds": flags.rounds, "clock": flags.clock}
    theirs = TfData() if importlib.util.find_spec("tensorflow") else None
    report["tensorflow"] = theirs and theirs.tf.__version__
    try:
        with tempfile.TemporaryDirectory(prefix="records_bench-") as folder:
            report["results"] = [result_of(size, flags, Lockstep(flags.worker, flags.as_written), theirs, Path(folder))
                                 for size in flags.record_bytes]
    except (ReaderFailed, OSError) as error:
        print(f"records_bench: {error}", file=sys.stderr)
        return 1
    print(json.dumps(report, indent=2) if flags.json else as_table(report))
    return 0


if __name__ == "__main__":
    # As an exception, a signal unwinds through the code that removes the files.
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop_signal) != signal.SIG_IGN:
            signal.signal(stop_signal, lambda number, _frame: sys.exit(128 + number))
    sys.exit(main())
