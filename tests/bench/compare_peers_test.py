"""The arithmetic of compare-peers, and how it treats contestants that fail. Shell scripts stand in for them all."""

import json
import os
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from compare_peers.standings import Entry, Time, standing_on

COMPARE_PEERS = Path(__file__).resolve().parents[2] / "bench" / "compare-peers"


def entry(name, *rounds, link="tcp", error=None):
    return Entry(link, name, name != "lockstep", [[Time(us) for us in times] for times in rounds], error)


class Arithmetic(unittest.TestCase):
    def test_the_median_over_rounds_is_kept_at_each_size(self):
        self.assertEqual(entry("a", [1, 90], [50, 20], [3, 10]).medians, [Time(3), Time(20)])

    def test_the_fastest_rounds_have_ratios_of_their_own(self):
        standing = standing_on("tcp", [entry("lockstep", [6], [9], [9]), entry("a", [9], [9], [12])])
        self.assertEqual((standing.speed_ups[0].ratios, standing.fastest_speed_ups[0].ratios), ([1], [1.5]))

    def test_a_median_that_rests_on_an_upper_bound_is_one(self):
        self.assertEqual(Entry("tcp", "a", True, [[Time(2)], [Time(4, True)]]).medians, [Time(3, True)])
        self.assertEqual(Entry("tcp", "a", True, [[Time(2)], [Time(9, True)], [Time(1)]]).medians, [Time(2)])

    def test_ratios_are_against_the_best_peer_at_each_size_on_the_same_link(self):
        standing = standing_on("tcp", [entry("lockstep", [1, 40]), entry("a", [8, 30]), entry("b", [9, 20]),
                                       entry("elsewhere", [1, 1], link="one-host"),
                                       entry("failed later", [1, 1], error="timed out")])
        self.assertEqual([best.name for best in standing.best_peers], ["a", "b"])
        [speed_up] = standing.speed_ups
        self.assertEqual(speed_up.ratios, [8, 0.5])
        self.assertAlmostEqual(speed_up.geometric_mean, 2)
        self.assertEqual(speed_up.worst, 0.5)

    def test_without_a_peer_there_is_no_ratio(self):
        self.assertEqual(standing_on("tcp", [entry("lockstep", [1]), entry("a", error="failed")]).speed_ups, [])


def reporting(us, ranks=2):
    report = {"ranks": ranks, "wrong": 0, "results": [{"size": 8, "time_us": us, "upper_bound": False}]}
    return f"echo '{json.dumps(report)}'"


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


class Runs(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.rank_pid = self.folder / "pid"
        # Like mpirun, it gives its rank a process group of its own.
        self.hanging = f"set -m; sleep 100 & echo $! >{self.folder}/new; mv {self.folder}/new {self.rank_pid}; wait"

    def start(self, *flags, **scripts):
        defaults = {"all_reduce_bench": reporting(2), "mpirun": reporting(6), "gloo_peer": reporting(5)}
        for name, script in (defaults | scripts).items():
            (self.folder / name).write_text(f"#!/bin/bash\n{script}\n")
            (self.folder / name).chmod(0o755)
        return subprocess.Popen([COMPARE_PEERS, "--bin", self.folder, "--sizes", "8", "--rounds", "1", *flags],
                                env=os.environ | {"PATH": f"{self.folder}:{os.environ['PATH']}"},
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
                                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))

    def finish(self, process, status):
        output, errors = process.communicate(timeout=120)
        self.assertEqual(process.returncode, status, output + errors)
        return output, errors

    def test_each_link_has_its_own_best_peer(self):
        output, _ = self.finish(self.start("--json"), 0)
        self.assertEqual({link: [row["ratios"] for row in standing["speed_ups"]]
                          for link, standing in json.loads(output)["links"].items()},
                         {"one-host": [[3], [3], [3]], "tcp": [[2.5]]})

    def test_a_failure_is_shown_with_its_cause_beside_the_other_results(self):
        for script, cause in {"echo no route >&2; exit 3": "gloo_peer exited with status 3\n  no route",
                              "echo hello": "printed no report",
                              reporting(1, ranks=1): "reported 1 ranks"}.items():
            with self.subTest(script):
                output, _ = self.finish(self.start("--only", "tcp", gloo_peer=script), 1)
                self.assertRegex(output, r"Gloo, ring +FAILED\n")
                self.assertRegex(output, r"lockstep, processes, own buffers +3.00x +3.00x +3.00x\n")
                self.assertIn(cause, output)

    def test_a_contestant_that_hangs_times_out_and_its_ranks_are_ended(self):
        hanging_once = f"[[ -e {self.rank_pid} ]] && exit 1; {self.hanging}"
        output, _ = self.finish(self.start("--only", "tcp", "--timeout", "2", mpirun=hanging_once), 1)
        self.assertIn("mpirun timed out after 2 s", output)
        self.assertTrue(eventually(lambda: has_ended(int(self.rank_pid.read_text()))))

    def test_ctrl_c_ends_the_ranks(self):
        process = self.start("--only", "tcp", mpirun=self.hanging)
        self.assertTrue(eventually(self.rank_pid.exists))
        process.send_signal(signal.SIGINT)
        self.finish(process, 130)
        self.assertTrue(eventually(lambda: has_ended(int(self.rank_pid.read_text()))))

    def test_a_bad_flag_gets_one_line_that_names_it(self):
        for flags in (["--ranks", "1"], ["--rounds", "x"], ["--sizes", "6"], ["--sizes", "2G"], ["--all-sizes"]):
            with self.subTest(flags):
                _, errors = self.finish(self.start(*flags), 2)
                self.assertRegex(errors, rf"\Acompare-peers: argument {flags[0]}: .*\n\Z")


if __name__ == "__main__":
    unittest.main()
