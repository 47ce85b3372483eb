"""Runs the real checkpoint_bench, whose path is the only argument. Nothing here depends on a speed."""

import os
import re
import subprocess
import sys
import tempfile
import unittest

PROGRAM = sys.argv.pop()


class CheckpointBench(unittest.TestCase):
    def test_a_save_takes_no_copy_of_the_state_and_one_in_the_background_takes_one(self):
        with tempfile.TemporaryDirectory() as folder:
            ending = subprocess.run([PROGRAM, "--folder", folder, "--mib", "96", "--replicas", "3", "--rounds", "1"],
                                    capture_output=True, text=True, timeout=300)
            self.assertEqual((ending.returncode, os.listdir(folder)), (0, []), ending.stderr)
        self.assertRegex(ending.stdout, r"plain write.* 100%\n")
        self.assertRegex(ending.stdout, r"\nsave .*%\n")
        direct, behind = map(int, re.search(r"save (\d+) MiB, background save (\d+) MiB", ending.stdout).groups())
        self.assertLessEqual(direct, 16)
        self.assertTrue(90 <= behind <= 96 + 16, behind)


if __name__ == "__main__":
    unittest.main()
