"""bench/run training, with shell scripts standing in for fashion_mnist and for a Python that has PyTorch."""

import json
import subprocess
import tempfile
import unittest
from pathlib import Path

from compare_peers.machine import physical_cores

COMPARE_TRAINING = Path(__file__).resolve().parents[2] / "bench" / "run"


def trainer(sign_of_together, together, apart):
    return (f"[[ $* == *{sign_of_together}* ]] && rate={together} || rate={apart}; echo some text\n"
            """echo '{"accuracy": 0.8, "examples_per_second": '$rate'}'""")


class Runs(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def run_with(self, *flags, status=0, **scripts):
        defaults = {"fashion_mnist": trainer("multi", 900, 500), "python": trainer("together", 200, 200)}
        for name, script in (defaults | scripts).items():
            log = f'echo "{name} $* $(grep Cpus_allowed_list /proc/$$/status)" >>{self.folder}/log'
            (self.folder / name).write_text(f"#!/bin/bash\n{log}\n{script}\n")
            (self.folder / name).chmod(0o755)
        done = subprocess.run([COMPARE_TRAINING, "training", "--bin", self.folder, "--python", self.folder / "python", "--rounds",
                               "1", *flags], capture_output=True, text=True, timeout=120, check=False)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def processes(self):
        """The log's lines, without that of the look for PyTorch."""
        return (self.folder / "log").read_text().splitlines()[1:]

    def test_the_share_is_of_the_sum_of_both_processes_apart(self):
        output = self.run_with().stdout
        self.assertRegex(output, r"lockstep +1,000 +900 +90.0%")
        self.assertRegex(output, r"PyTorch DDP +400 +200 +50.0%")
        self.assertIn("must met", output)

    def test_the_libtorch_trainer_gets_a_row_and_one_thread(self):
        script = "[[ $OMP_NUM_THREADS == 1 ]] || exit 1\n" + trainer("multi", 600, 400)
        output = self.run_with("--libtorch", self.folder, fashion_mnist_torch=script).stdout
        self.assertRegex(output, r"lockstep on LibTorch +800 +600 +75.0%")

    def test_the_jobs_take_turns_and_each_process_gets_half_the_batch(self):
        report = json.loads(self.run_with("--rounds", "2", "--global-batch", "64", "--json").stdout)
        self.assertEqual(len(report["trainers"]["lockstep"]["rounds"]), 2)
        jobs = ["batch 32 --distribute single", "batch 64 --distribute multi", "apart .* 32 ", "together .* 32 "] * 2
        self.assertEqual(len(self.processes()), 2 * len(jobs))
        for index, line in enumerate(self.processes()):
            self.assertRegex(line, jobs[index // 2])

    @unittest.skipIf(len(physical_cores()) < 2, "needs two cores")
    def test_all_jobs_get_the_same_two_cores(self):
        self.run_with()
        cpus = [line.split()[-1] for line in self.processes()]
        [pair] = {frozenset(cpus[index:index + 2]) for index in range(0, len(cpus), 2)}
        self.assertEqual(len(pair), 2)

    def test_without_pytorch_lockstep_is_timed_alone(self):
        done = self.run_with(python="exit 1")
        self.assertIn("PyTorch is left out", done.stderr)
        self.assertNotIn("PyTorch", done.stdout)

    def test_a_job_that_fails_is_quoted(self):
        self.assertIn("status 3\nno data", self.run_with(status=1, fashion_mnist="echo no data >&2; exit 3").stderr)
        self.assertIn("printed no result", self.run_with(status=1, fashion_mnist="true").stderr)

    def test_a_batch_that_cannot_be_halved_is_refused(self):
        self.assertIn("--global-batch", self.run_with("--global-batch", "7", status=2).stderr)


if __name__ == "__main__":
    unittest.main()
