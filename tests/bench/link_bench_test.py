"""bench/run link, briefly, on real namespaces. It asserts what the links cannot exceed, and no speed."""

import argparse
import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

from link_bench.__main__ import as_table

PROGRAM = Path(__file__).resolve().parents[2] / "bench" / "run"


def run(*flags):
    return subprocess.run([PROGRAM, "link", "--bin", Path(os.environ["ALL_REDUCE_BENCH"]).parent, *flags], text=True,
                          capture_output=True, timeout=300, check=False)


class LinkBench(unittest.TestCase):
    def test_every_task_runs_on_links_that_are_really_limited(self):
        done = run("--megabits", "200", "--mebibytes", "1", "--rounds", "1", "--json")
        if done.returncode == 77:
            print(done.stderr, flush=True)
            os._exit(77)
        self.assertEqual(done.returncode, 0, done.stderr)
        found = json.loads(done.stdout)
        self.assertEqual(list(found["wires"]), ["fp32", "bf16", "int8"])
        self.assertEqual(list(found["overlap"]), ["backward", "communication", "both"])
        self.assertEqual(list(found["layouts"]["tcp"]), ["allocated", "adopted", "a call for each tensor"])
        self.assertEqual({level: list(sizes) for level, sizes in found["unlimited"].items()},
                         {"encrypt": ["large", "1000 small"], "authenticate": ["large", "1000 small"]})
        self.assertGreater(found["wires"]["fp32"], 1e6 / 25e6)  # 1.5 MiB leave each host, less a burst
        self.assertGreater(found["sockets"]["1"], 0.7e6 / 6.25e6)

    def test_the_table_follows_from_the_times(self):
        found = {"layouts": {"auto": {"allocated": 0.001}, "tcp": {"allocated": 0.002}}, "iperf3": 2 << 20,
                 "wires": {"fp32": 1.5, "bf16": 1, "int8": 0.5}, "sockets": {"1": 3, "4": 1},
                 "unlimited": {"encrypt": {"large": 0.002, "1000 small": 0.03}, "authenticate": {"large": 0.001, "1000 small": 0.02}},
                 "overlap": {"backward": 1, "communication": 2, "both": 2.5}}
        table = as_table(argparse.Namespace(megabits=100, mebibytes=1), found)
        for words in ("50.0% of iperf3", "bf16 1.50x", "int8 3.00x", "25.0% of the communication", "are 3.00x as fast",
                      "encrypt: 1 MiB in 2.0 ms (524 MB/s), one float in 30.0 us", "authenticate: 1 MiB in 1.0 ms"):
            self.assertIn(words, table)

    def test_a_bad_flag_is_named(self):
        done = run("--megabits", "fast")
        self.assertEqual(done.returncode, 2)
        self.assertIn("--megabits", done.stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
