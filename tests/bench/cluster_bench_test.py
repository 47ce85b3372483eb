"""Runs the real cluster_bench, whose path is the only argument. Nothing here depends on a speed."""

import itertools
import json
import statistics
import subprocess
import sys
import unittest

WORKER, PROGRAM = sys.argv.pop(), sys.argv.pop()


def run(flags):
    return subprocess.run([sys.executable, PROGRAM, "--worker", WORKER, *flags.split()], capture_output=True, text=True, timeout=300)


class ClusterBench(unittest.TestCase):
    def test_json_has_every_case_and_each_summary_follows_from_its_rounds(self):
        ending = run("--workers 2 5 --forming 4 --rounds 2 --json")
        self.assertEqual((ending.returncode, ending.stderr), (0, ""))
        results = json.loads(ending.stdout)["results"]
        rows = [("start", 2, "auto", None, 50), ("start", 5, "auto", None, None)]
        rows += [(measure, workers, transport, victim, aim) for measure, workers, aim in (("kill", 3, 100), ("recovery", 4, 1000))
                 for transport in ("auto", "tcp") for victim in (0, 1)]
        self.assertEqual([(each["secret"], (each["measure"], each["workers"], each["transport"], each["victim"],
                                            each["aim_ms"])) for each in results],
                         list(itertools.product((False, True), rows)))
        for each in results:
            times = each["rounds_ms"]
            self.assertEqual(len(times), 2)
            self.assertGreater(min(times), 0)
            self.assertEqual((each["median_ms"], each["worst_ms"]), (statistics.median(times), max(times)))
            self.assertEqual(each["met"], each["aim_ms"] and max(times) <= each["aim_ms"])
        forming = json.loads(ending.stdout)["forming"]
        self.assertEqual((forming["workers"], len(forming["elastic_ms"]), len(forming["mirrored_ms"])), (4, 2, 2))
        self.assertEqual(forming["ratio"], statistics.median(forming["elastic_ms"]) / statistics.median(forming["mirrored_ms"]))
        self.assertEqual(forming["met"], forming["ratio"] <= 3)

    def test_the_table_has_a_row_for_each_case(self):
        lines = run("--workers 2 --forming 3 --rounds 1").stdout.splitlines()
        self.assertEqual(len(lines), 2 + 18 + 1)
        self.assertRegex(lines[-1], r"^3 workers form in a median [\d.]+ ms if elastic, [\d.]+ ms if mirrored: [\d.]+x")
        self.assertRegex(lines[2], r"^first collective +2 +shared memory +no +[\d.]+ +[\d.]+ +50 +(met|MISSED)$")

    def test_a_worker_that_fails_or_is_missing_is_an_error_and_no_figure(self):
        for worker, cause in [("/bin/false", 'worker 0 did not report "reduced"'), ("/no/such/worker", "No such file")]:
            ending = run(f"--worker {worker}")
            self.assertEqual((ending.returncode, ending.stdout), (1, ""))
            self.assertIn(cause, ending.stderr)


if __name__ == "__main__":
    unittest.main()
