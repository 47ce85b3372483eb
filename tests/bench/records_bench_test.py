"""Runs the real records_bench, whose path is the only argument, without TensorFlow. Nothing here depends on a speed."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import unittest

WORKER, PROGRAM = sys.argv.pop(), sys.argv.pop()


class RecordsBench(unittest.TestCase):
    def run_bench(self, flags):
        with tempfile.TemporaryDirectory() as folder:
            # The two flags hide the installed packages.
            ending = subprocess.run([sys.executable, "-I", "-S", PROGRAM, "--worker", WORKER, *flags.split()], capture_output=True,
                                    text=True, timeout=300, env=os.environ | {"TMPDIR": folder})
            self.assertEqual(os.listdir(folder), [])
        return ending

    def test_rates_follow_from_the_rounds_and_memory_does_not_follow_the_data(self):
        ending = self.run_bench("--mib 20 --rounds 3 --json")
        self.assertEqual((ending.returncode, ending.stderr), (0, ""))
        results = json.loads(ending.stdout)["results"]
        self.assertEqual([(each["record_bytes"], each["records"]) for each in results], [(1024, 20480), (102400, 200)])
        for each, ours in ((each, each["lockstep"][mode]) for each in results for mode in ("default", "memory_map")):
            self.assertEqual(len(ours["rounds_s"]), 3)
            self.assertEqual(ours["records_per_s"], each["records"] / statistics.median(ours["rounds_s"]))
            self.assertAlmostEqual(ours["mb_per_s"], ours["records_per_s"] * each["record_bytes"] / 1e6)
            self.assertEqual((each["tf_data"], ours["ratio"], ours["met"]), (None, None, None))
            self.assertLess(ours["peak_kib"]["10x"] - ours["peak_kib"]["1x"], 4096)  # the data grew by 18 MiB

    def test_the_table_says_that_tensorflow_is_missing(self):
        lines = self.run_bench("--mib 1 --rounds 1 --record-bytes 100").stdout.splitlines()
        self.assertEqual(len(lines), 5)
        self.assertIn("no TensorFlow", lines[1])
        self.assertRegex(lines[3], r"^ +100 +lockstep +\d+ +\d+ +default; peak memory \d+ KiB, and \d+ KiB")

    def test_a_worker_that_fails_or_is_missing_is_an_error_and_no_figure(self):
        for worker, cause in [("/bin/false", "the worker failed to write"), ("/no/such/worker", "No such file")]:
            ending = self.run_bench(f"--worker {worker}")
            self.assertEqual((ending.returncode, ending.stdout), (1, ""))
            self.assertIn(cause, ending.stderr)


if __name__ == "__main__":
    unittest.main()
