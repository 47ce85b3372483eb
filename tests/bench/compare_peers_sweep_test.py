"""Which of the peers' settings compare-peers runs, at which sizes and in which order. No process is started."""

import unittest
from unittest import mock

from compare_peers import rounds, scouting
from compare_peers.calls import Call, Row
from compare_peers.contestants import Contestant
from compare_peers.standings import Time

SMALL, MIDDLE, LARGE = SIZES = [Row(Call("all_reduce", "float"), size) for size in (8, 4 << 20, 64 << 20)]


class Sweep(unittest.TestCase):
    def setUp(self):
        self.times = {}
        self.runs = []
        for module in (rounds, scouting):
            patch = mock.patch.object(module, "time_once", self.time_once)
            patch.start()
            self.addCleanup(patch.stop)

    def time_once(self, contestant, _setup, sizes, _repetitions, _timeout, is_hopeless=None):
        times = {}
        for size in sizes:
            if not is_hopeless or not is_hopeless(times):
                times[size] = Time(self.times[contestant.name][SIZES.index(size)],
                                   ping_ns=(400 if "far" in contestant.name else 50,))
        self.runs.append((contestant.name, list(times)))
        return times

    def scout(self, times):
        self.times = times
        self.contestants = [Contestant(*name.split(", "), None) for name in times]
        peers = [contestant for contestant in self.contestants if contestant.library != "lockstep"]
        return scouting.scout(peers, None, SIZES, patience=999, timeout=999)

    def run_rounds(self, scouted, count):
        self.runs.clear()
        return rounds.run_rounds(self.contestants, scouted, None, SIZES, count, timeout=999)

    def test_only_the_leaders_at_each_distance_are_scouted_at_large_sizes(self):
        scouted = self.scout({f"a, {us}": [1, us, 1] for us in (10, 11, 12, 13, 14, 16)} | {"b, far": [1, 30, 1]})
        self.assertEqual([entry.setting for entry in scouted if entry.has(LARGE)], ["10", "11", "12", "far"])

    def test_a_setting_that_can_win_no_size_is_stopped_and_keeps_its_times(self):
        _, spinning, other = self.scout({"a, good": [1, 10, 100], "a, spinning": [50, 60, 70], "b, x": [50, 60, 70]})
        self.assertEqual((list(spinning.times), bool(spinning.stopped), spinning.error), ([SMALL], True, None))
        self.assertEqual(list(other.times), SIZES)

    def test_few_contenders_take_turns_with_lockstep_where_they_may_win(self):
        scouted = self.scout({"lockstep, x": [1, 1, 1], "a, small": [1, 90, 900], "a, large": [9, 10, 100],
                              "a, as large": [9, 10.5, 105], "a, none": [8, 80, 800], "b, far": [3, 30, 300]})
        self.run_rounds(scouted, 2)
        self.assertEqual(self.runs, 2 * [("lockstep, x", SIZES), ("a, small", [SMALL]), ("a, large", [MIDDLE, LARGE]),
                                         ("b, far", SIZES)])


if __name__ == "__main__":
    unittest.main()
