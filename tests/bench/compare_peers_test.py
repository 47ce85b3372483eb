"""The arithmetic of bench/run peers, and whole runs in which shell scripts stand in for the contestants."""

import json
import os
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from xml.etree import ElementTree

from compare_peers.calls import Call, Row
from compare_peers.standings import FAR, NEAR, Entry, Standing, Time
from compare_peers.targets import STANDARD_SIZES, verdicts

COMPARE_PEERS = Path(__file__).resolve().parents[2] / "bench" / "run"
GATHER = Call("all_gather", "float")
SMALL, LARGE = Row(GATHER, 8), Row(GATHER, 16)


def far(us):
    return Time(us, ping_ns=(400, 400))


def entry(library, *rounds, setting="x", rows=(SMALL, LARGE), error=None):
    made = Entry(library, setting, error=error)
    for times in rounds:
        made.add({row: us if isinstance(us, Time) else Time(us, ping_ns=(50, 50)) for row, us in zip(rows, times)})
    return made


def standing_of(*entries, link="tcp", ranks=2, rows=(SMALL, LARGE)):
    return Standing(link, ranks, True, list(rows), [], list(entries))


def ratios_of(*entries):
    return {row.distance: row.ratios for row in standing_of(*entries).speed_ups()}


class Arithmetic(unittest.TestCase):
    def test_the_median_over_rounds_is_kept_at_each_size(self):
        times = entry("a", [1, 90], [50, 20], [3, 10])
        self.assertEqual([times.median(SMALL, NEAR), times.median(LARGE, NEAR)], [Time(3), Time(20)])

    def test_near_is_held_against_near_and_far_against_far(self):
        moved = Time(1000, ping_ns=(50, 400))
        self.assertEqual(ratios_of(entry("lockstep", [1, 1], [far(10), far(10)], [moved]), entry("a", [2, 3], [far(5)])),
                         {NEAR: {8: 2, 16: 3}, FAR: {8: 0.5}})

    def test_there_is_no_ratio_at_a_distance_that_the_best_peer_missed(self):
        own, slow = entry("lockstep", [1], [far(1)]), entry("slow", [8], [far(9)])
        self.assertEqual(ratios_of(own, slow, entry("fast", [2])), {NEAR: {8: 2}})
        self.assertEqual(ratios_of(own, slow, entry("slower", [20])), {NEAR: {8: 8}, FAR: {8: 9}})

    def test_a_median_that_rests_on_an_upper_bound_is_one(self):
        self.assertEqual(entry("a", [2], [Time(4, True, (50,))]).median(SMALL, NEAR), Time(3, True))
        self.assertEqual(entry("a", [2], [Time(9, True, (50,))], [1]).median(SMALL, NEAR), Time(2))

    def test_ratios_are_against_the_best_peer_at_each_size(self):
        standing = standing_of(entry("lockstep", [1, 40]), entry("a", [8]), entry("b", [9, 20]),
                               entry("failed later", [1, 1], error="timed out"))
        [speed_up] = standing.speed_ups()
        self.assertEqual(speed_up.ratios, {8: 8, 16: 0.5})
        self.assertAlmostEqual(speed_up.geometric_mean, 2)
        self.assertEqual((speed_up.worst, speed_up.worst_size), (0.5, 16))

    def test_without_a_peer_there_is_no_ratio(self):
        self.assertEqual(ratios_of(entry("lockstep", [1]), entry("a", error="failed")), {})


class Targets(unittest.TestCase):
    def outcome(self, *rounds, cores=2, setting="processes, own buffers", collective="all_gather", **case):
        rows = [Row(Call(collective, "float"), size) for size in STANDARD_SIZES]
        standing = standing_of(entry("lockstep", [1] * 6, [far(1)] * 6, rows=rows, setting=setting),
                               entry("a", *rounds, rows=rows), rows=rows, **case)
        [verdict] = verdicts([standing], cores)
        return verdict.must, verdict.outcome

    def test_the_mean_and_the_worst_size_decide_at_both_distances(self):
        self.assertEqual(self.outcome([2] * 6), (1.2, "aim met"))
        self.assertEqual(self.outcome([2] * 6, [far(1.3)] * 6), (1.2, "must met"))
        self.assertEqual(self.outcome([2] * 6, [far(1.1)] * 6), (1.2, "MISSED"))
        self.assertEqual(self.outcome([9] * 6, [far(0.8)]), (1.2, "MISSED at one size"))

    def test_each_case_has_its_own_target(self):
        for case, must in (({"link": "one-host"}, 1.5), ({"link": "one-host", "setting": "threads"}, 1.8),
                           ({"link": "one-host", "ranks": 8}, 1.2), ({"collective": "send_receive"}, 1.0),
                           ({"collective": "all_reduce"}, 1.5)):
            self.assertEqual(self.outcome([9] * 6, **case), (must, "aim met"))

    def test_other_cases_are_not_judged(self):
        self.assertEqual(self.outcome([9] * 5), (1.2, "too few sizes"))
        self.assertEqual(self.outcome([9] * 6, ranks=5), (None, ""))
        self.assertEqual(self.outcome([9] * 6, ranks=4, cores=16), (None, ""))


def reporting(us, ranks=2):
    row = {"collective": "all_reduce", "type": "float", "size": 8, "time_us": us, "upper_bound": False,
           "ping_ns": [50, None]}
    return f"echo '{json.dumps({'ranks': ranks, 'wrong': 0, 'results': [row]})}'"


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
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(f"#!/bin/bash\n{script}\n")
            (self.folder / name).chmod(0o755)
        return subprocess.Popen([COMPARE_PEERS, "peers", "--bin", self.folder, "--sizes", "8", "--rounds", "1",
                                 "--collectives", "all_reduce", "--types", "float", "--patience", "99", *flags],
                                env=os.environ | {"PATH": f"{self.folder}:{os.environ['PATH']}", "CCL_ROOT": ""},
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
                                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))

    def finish(self, process, status):
        output, errors = process.communicate(timeout=120)
        self.assertEqual(process.returncode, status, output + errors)
        return output, errors

    def test_each_link_has_its_own_best_peer(self):
        output, _ = self.finish(self.start("--json"), 0)
        self.assertEqual([(row["link"], row["near"]["ratios"]["8"]) for row in json.loads(output)["speed_ups"]],
                         [("one-host", 3)] * 3 + [("tcp", 2.5)])

    def test_lockstep_alone_is_timed_for_a_list_of_ranks(self):
        bench = f"""[[ $TF_CONFIG == *,*,*,*,* ]] && {reporting(2, ranks=3)} || {reporting(2)}"""
        output, _ = self.finish(self.start("--lockstep-only", "--only", "tcp", "--ranks", "2,3", "--json",
                                           all_reduce_bench=bench, mpirun="exit 1"), 0)
        self.assertEqual([(case["ranks"], len(case["contestants"])) for case in json.loads(output)["cases"]],
                         [(2, 1), (3, 1)])

    def test_the_optional_peers_are_found_by_prefix(self):
        output, _ = self.finish(self.start(
            "--only", "one-host", "--mpich", self.folder / "mpich", "--oneccl", self.folder / "ccl", mpich_peer="",
            oneccl_peer="", **{"mpich/bin/mpicxx": "", "mpich/bin/mpiexec": reporting(4),
                               "ccl/include/oneapi/ccl.hpp": "",
                               "ccl/bin/mpiexec": f"echo a warning; {reporting(9)}"}), 0)
        self.assertRegex(output, r"(?s)best peer +4.00 +\[1\]\n.*\[1\] MPICH, ")

    def test_an_absent_peer_gets_a_line_and_a_wrong_prefix_is_an_error(self):
        _, errors = self.finish(self.start("--only", "one-host"), 0)
        self.assertRegex(errors, r"oneCCL is left out: .*--oneccl")
        for flag in ("--mpich", "--oneccl", "--open-mpi"):
            _, errors = self.finish(self.start(flag, self.folder), 2)
            self.assertIn(f"bench/run peers: {flag}: {self.folder}", errors)

    def test_a_saved_result_gives_the_table_the_plots_and_the_scouting(self):
        saved = self.folder / "saved.json"
        self.finish(self.start("--only", "tcp", "--save", saved), 0)
        output, _ = self.finish(self.start("--from", saved, "--plots", self.folder / "plots", mpirun="exit 1"), 0)
        self.assertRegex(output, r"own buffers +2.00 +2.50x")
        texts = list(ElementTree.parse(self.folder / "plots/tcp-2-ranks-own-buffers.svg").getroot().itertext())
        for label in ("Loopback TCP, 2 processes, own buffers", "all_reduce", "the best peer", "8 B"):
            self.assertIn(label, texts)

        later = self.folder / "later.json"
        output, _ = self.finish(self.start("--only", "tcp", "--against", saved, "--save", later, gloo_peer="exit 1",
                                           all_reduce_bench=reporting(1)), 0)
        self.assertRegex(output, r"own buffers +1.00 +5.00x")
        self.assertRegex(self.finish(self.start("--from", saved, later), 0)[0], r"own buffers +1.50 +3.33x")

        _, errors = self.finish(self.start("--scouting", saved), 0)
        self.assertIn("One host, 2 ranks: scouting", errors)
        self.assertNotIn("TCP, 2 ranks: scouting", errors)

    def test_a_setting_that_stalls_or_is_refused_in_scouting_does_not_fail_the_run(self):
        mpirun = f"case $* in *coll_sm*) sleep 100;; *'allreduce_algorithm 6'*) exit 1;; esac; {reporting(6)}"
        output, _ = self.finish(self.start("--only", "one-host", "--patience", "2", mpirun=mpirun), 0)
        self.assertIn("Stopped in scouting: Open MPI, coll sm: no result in 2 s", output)
        self.assertIn("failed in scouting: Open MPI, Rabenseifner", output)

    def test_a_failure_is_shown_with_its_cause_beside_the_other_results(self):
        for script, cause in {"echo no route >&2; exit 3": "gloo_peer exited with status 3\n  no route",
                              "echo hello": "printed no report",
                              reporting(1, ranks=1): "reported 1 ranks"}.items():
            with self.subTest(script):
                output, _ = self.finish(self.start("--only", "tcp", gloo_peer=script), 1)
                self.assertRegex(output, r"FAILED: Gloo, ring\n")
                self.assertRegex(output, r"all_reduce +3.00x +3.00x +8 B +1 ")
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
        for flags in (["--ranks", "1"], ["--rounds", "x"], ["--sizes", "6"], ["--sizes", "2G"], ["--all-sizes"],
                      ["--collectives", "scan"], ["--types", "float,"], ["--memory", ""],
                      ["--ranks", "2,"], ["--from", __file__], ["--scouting", str(self.folder / "none")]):
            with self.subTest(flags):
                _, errors = self.finish(self.start(*flags), 2)
                self.assertRegex(errors, rf"\Abench/run peers: argument {flags[0]}: .*\n\Z")


if __name__ == "__main__":
    unittest.main()
