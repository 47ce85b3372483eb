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

from compare_peers.standings import Entry, Standing, Time
from compare_peers.targets import STANDARD_SIZES, verdicts

COMPARE_PEERS = Path(__file__).resolve().parents[2] / "bench" / "run"


def entry(library, *rounds, setting="x", sizes=(8, 16), error=None):
    made = Entry(library, setting, error=error)
    for times in rounds:
        made.add({size: us if isinstance(us, Time) else Time(us) for size, us in zip(sizes, times)})
    return made


def standing_of(*entries, link="tcp", ranks=2, sizes=(8, 16)):
    return Standing(link, ranks, True, list(sizes), [], list(entries))


class Arithmetic(unittest.TestCase):
    def test_the_median_over_rounds_is_kept_at_each_size(self):
        times = entry("a", [1, 90], [50, 20], [3, 10])
        self.assertEqual([times.median(8), times.median(16)], [Time(3), Time(20)])

    def test_the_fastest_rounds_have_ratios_of_their_own(self):
        standing = standing_of(entry("lockstep", [6], [9], [9]), entry("a", [9], [9], [12]))
        self.assertEqual([standing.speed_ups(kind)[0].ratios for kind in (Entry.median, Entry.fastest)],
                         [{8: 1}, {8: 1.5}])

    def test_a_median_that_rests_on_an_upper_bound_is_one(self):
        self.assertEqual(entry("a", [2], [Time(4, True)]).median(8), Time(3, True))
        self.assertEqual(entry("a", [2], [Time(9, True)], [1]).median(8), Time(2))

    def test_ratios_are_against_the_best_peer_at_each_size(self):
        standing = standing_of(entry("lockstep", [1, 40]), entry("a", [8]), entry("b", [9, 20]),
                               entry("failed later", [1, 1], error="timed out"))
        self.assertEqual([best.library for best in standing.best_peers().values()], ["a", "b"])
        [speed_up] = standing.speed_ups()
        self.assertEqual(speed_up.ratios, {8: 8, 16: 0.5})
        self.assertAlmostEqual(speed_up.geometric_mean, 2)
        self.assertEqual((speed_up.worst, speed_up.worst_size), (0.5, 16))

    def test_without_a_peer_there_is_no_ratio(self):
        self.assertEqual(standing_of(entry("lockstep", [1]), entry("a", error="failed")).speed_ups(), [])


class Targets(unittest.TestCase):
    def outcomes(self, ratios, sizes=(*STANDARD_SIZES, 32), cores=2, setting="processes, own buffers", **case):
        standing = standing_of(entry("lockstep", [1] * len(sizes), sizes=sizes, setting=setting),
                               entry("a", ratios, sizes=sizes), sizes=sizes, **case)
        return [(verdict.must, verdict.outcome) for verdict in verdicts([standing], cores)]

    def test_the_mean_and_the_worst_of_the_standard_sizes_decide(self):
        self.assertEqual(self.outcomes([2] * 6 + [0.1]), [(1.5, "aim met")])
        self.assertEqual(self.outcomes([1.6] * 6), [(1.5, "must met")])
        self.assertEqual(self.outcomes([1.4] * 6), [(1.5, "MISSED")])
        self.assertEqual(self.outcomes([9] * 5 + [0.9]), [(1.5, "MISSED at one size")])

    def test_each_case_has_its_own_target(self):
        for case, must in (({"link": "one-host"}, 1.7), ({"link": "one-host", "setting": "threads"}, 2.7),
                           ({"link": "one-host", "ranks": 8}, 1.5), ({"ranks": 3}, 1.2)):
            self.assertEqual(self.outcomes([9] * 6, **case), [(must, "aim met")])

    def test_other_cases_are_not_judged(self):
        self.assertEqual(self.outcomes([9] * 5), [])
        self.assertEqual(self.outcomes([9] * 6, ranks=5), [])
        self.assertEqual(self.outcomes([9] * 6, ranks=4, cores=16), [])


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
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(f"#!/bin/bash\n{script}\n")
            (self.folder / name).chmod(0o755)
        return subprocess.Popen([COMPARE_PEERS, "peers", "--bin", self.folder, "--sizes", "8", "--rounds", "1",
                                 "--patience", "99", *flags],
                                env=os.environ | {"PATH": f"{self.folder}:{os.environ['PATH']}", "CCL_ROOT": ""},
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
                                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))

    def finish(self, process, status):
        output, errors = process.communicate(timeout=120)
        self.assertEqual(process.returncode, status, output + errors)
        return output, errors

    def test_each_link_has_its_own_best_peer(self):
        output, _ = self.finish(self.start("--json"), 0)
        self.assertEqual({case["link"]: [row["ratios"]["8"] for row in case["speed_ups"]]
                          for case in json.loads(output)["cases"]}, {"one-host": [3, 3, 3], "tcp": [2.5]})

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
        self.assertRegex(output, r"best of MPICH +4.00\n +best of oneCCL +9.00\n +best peer +4.00\n")

    def test_an_absent_peer_gets_a_line_and_a_wrong_prefix_is_an_error(self):
        _, errors = self.finish(self.start("--only", "one-host"), 0)
        self.assertRegex(errors, r"oneCCL is left out: .*--oneccl")
        for flag in ("--mpich", "--oneccl"):
            _, errors = self.finish(self.start(flag, self.folder), 2)
            self.assertIn(f"bench/run peers: {flag}: {self.folder}", errors)

    def test_a_saved_result_gives_the_table_the_plots_and_the_scouting(self):
        saved = self.folder / "saved.json"
        saved.write_text(self.finish(self.start("--only", "tcp", "--json"), 0)[0])
        output, _ = self.finish(self.start("--from", saved, "--plots", self.folder / "plots", mpirun="exit 1"), 0)
        self.assertRegex(output, r"own buffers +2.50x")
        texts = list(ElementTree.parse(self.folder / "plots/tcp-2-ranks.svg").getroot().itertext())
        for label in ("lockstep, processes, own buffers", "Open MPI, best setting", "Gloo, best setting", "8 B"):
            self.assertIn(label, texts)

        _, errors = self.finish(self.start("--scouting", saved), 0)
        self.assertIn("One host, 2 ranks: scouting", errors)
        self.assertNotIn("TCP, 2 ranks: scouting", errors)

    def test_a_setting_that_stalls_or_is_refused_in_scouting_does_not_fail_the_run(self):
        mpirun = f"case $* in *coll_sm*) sleep 100;; *'algorithm 6'*) exit 1;; esac; {reporting(6)}"
        output, _ = self.finish(self.start("--only", "one-host", "--patience", "2", mpirun=mpirun), 0)
        self.assertIn("Stopped in scouting: Open MPI, coll sm: no result in 2 s", output)
        self.assertIn("failed in scouting: Open MPI, Rabenseifner", output)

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
        for flags in (["--ranks", "1"], ["--rounds", "x"], ["--sizes", "6"], ["--sizes", "2G"], ["--all-sizes"],
                      ["--ranks", "2,"], ["--from", __file__], ["--scouting", str(self.folder / "none")]):
            with self.subTest(flags):
                _, errors = self.finish(self.start(*flags), 2)
                self.assertRegex(errors, rf"\Abench/run peers: argument {flags[0]}: .*\n\Z")


if __name__ == "__main__":
    unittest.main()
