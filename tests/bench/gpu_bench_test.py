"""Runs all_reduce_bench --device cuda on the doubles of cudart and NCCL, whose times mean nothing.

The path of that build of the program is in DOUBLED_BENCH.
"""

import json
import os
import subprocess
import unittest

from compare_peers.cluster import local_workers
from compare_peers.processes import Command, run_job

DOUBLED = os.environ["DOUBLED_BENCH"]
BRIEFLY = [DOUBLED, "--device", "cuda", "-n", "1", "-w", "0", "--batches", "1"]
EVERYTHING = "-d all -o all --sizes 4200"
TIMEOUT = 120

KERNELS = {"copy": 2, "pack": 1.5, "unpack": 1.5, "reduce-2": 2, "reduce-8": 2, "norm": 1}  # bytes moved / size


def output_of(flags, **variables):
    return run_job([Command(BRIEFLY + flags.split(), variables)], TIMEOUT)[0]


def report_of(flags, **variables):
    return json.loads(output_of(f"--json {flags}", **variables))


class Results(unittest.TestCase):
    def assert_close(self, value, expected):
        self.assertAlmostEqual(value, expected, delta=1e-6 * abs(expected))

    def assert_sound(self, report, *, ranks, rows, path, shared="no"):
        self.assertEqual([report[key] for key in ["gpu", "ranks", "path", "gpus_shared", "wrong"]],
                         ["Test double", ranks, path, shared, 0])
        self.assertEqual([row["wrong"] for row in report["results"]], [0] * rows)
        for row in report["results"]:
            self.assert_close(row["busbw"], row["size"] / row["time_us"] / 1e3 * 2 * (ranks - 1) / ranks)
            self.assertGreater(min(row["enqueue_us"], row["group_enqueue_us"], row["copy_time_us"]), 0)
            if shared == "in one process":
                self.assertEqual([row["nccl_time_us"], row["nccl_enqueue_us"], row["ratio"]], [None] * 3)
            else:
                self.assert_close(row["ratio"], row["nccl_time_us"] / row["time_us"])

    def assert_not_judged(self, report, why):
        self.assertEqual(report["aims"][0]["verdict"], "not judged")
        self.assertIn(why, report["aims"][0]["reason"])

    def test_one_replica(self):
        report = report_of("--sizes 0,8", CUDA_DOUBLE_GPUS="1")
        self.assert_sound(report, ranks=1, rows=2, path="none")
        self.assert_not_judged(report, "one replica")

    def test_every_type_and_operation_is_right_on_three_gpus(self):
        report = report_of(f"--distribute mirror {EVERYTHING}", CUDA_DOUBLE_GPUS="3")
        self.assert_sound(report, ranks=3, rows=50, path="NCCL")
        self.assert_not_judged(report, "under 32 MiB")

    def test_replicas_on_one_gpu_leave_plain_nccl_out(self):
        report = report_of("--devices 0,0 --no-check-calls -d bfloat16 -o all --sizes 4200")
        self.assert_sound(report, ranks=2, rows=5, path="peer-to-peer kernel", shared="in one process")
        self.assert_not_judged(report, "share a GPU")
        self.assertTrue(report["calls_checked"])  # that kernel never goes unchecked
        self.assertIsNone(report["fixed_cost"]["over_nccl_us"])
        self.assertRegex(output_of("--devices 0,0 --sizes 8"), r"(?s)Plain NCCL is left out.* N/A +N/A ")

    def test_two_processes_on_one_gpu(self):
        workers = local_workers([*BRIEFLY, "--json", "--no-check-calls", "--sizes", "0,8,70001"], 2)
        for index, worker in enumerate(workers):
            worker.variables |= {"CUDA_DOUBLE_GPUS": "1", "NCCL_HOSTID": f"worker{index}"}
        report = json.loads(run_job(workers, TIMEOUT)[0])
        self.assert_sound(report, ranks=2, rows=3, path="NCCL", shared="between processes")
        self.assert_not_judged(report, "NCCL_HOSTID")
        self.assertFalse(report["calls_checked"])

    def test_the_path_named_is_the_one_taken(self):
        flags = "--devices 2,1 --peer-to-peer --sizes 1K"
        self.assert_sound(report_of(flags), ranks=2, rows=1, path="peer-to-peer kernel")
        self.assert_sound(report_of(flags, CUDA_DOUBLE_PEER_ACCESS="absent"), ranks=2, rows=1, path="NCCL")

    def test_the_fixed_cost_is_at_the_smallest_size_and_the_kernels_at_the_largest(self):
        report = report_of("-t 2 --sizes 1K,100K,0,16", CUDA_DOUBLE_SCHEDULE="7")
        cost, smallest = report["fixed_cost"], report["results"][3]
        for key in ["size", "enqueue_us", "group_enqueue_us", "nccl_enqueue_us", "non_blocking_nccl_enqueue_us"]:
            self.assertEqual(cost[key], smallest[key])
        self.assertAlmostEqual(cost["over_nccl_us"], smallest["time_us"] - smallest["nccl_time_us"], delta=0.01)

        size, kernels = report["kernels"]["size"], report["kernels"]["results"]
        self.assertEqual(size, 96 << 10)
        self.assertEqual({row["name"]: row["moved"] / size for row in kernels}, KERNELS)
        for row in kernels:
            self.assert_close(row["bandwidth"], row["moved"] / row["time_us"] / 1e3)
            self.assert_close(row["share_of_copy"], row["bandwidth"] / kernels[0]["bandwidth"])

    def test_the_table(self):
        table = output_of("-t 2 --sizes 1K")
        self.assertRegex(table, r"^# In-place all-reduce on Test double, with NCCL 2\.\d+\.\d+; replicas: 2;")
        self.assertRegex(table, r"\n# +size +count .* +busbw +#wrong +enqueue +nccl +ratio +copy\n")
        self.assertRegex(table, r"\n +1024 +256 +float +sum( +[0-9.]+){3} +0( +[0-9.]+){4}\n# Wrong elements +: 0 OK\n")
        self.assertRegex(table, r"\n# Fixed cost a call : at 1024 B, -?[0-9.]+ us more than plain NCCL\n")
        self.assertRegex(table, r"\n# Host time a call  : [0-9.]+ us, and [0-9.]+ us as an agreed group; "
                                r"plain NCCL: [0-9.]+ us, and [0-9.]+ us non-blocking\n")
        self.assertRegex(table, r"\n# Aim: an agreed group's host time within 10% .*: (met|missed) ")
        self.assertRegex(table, "".join(rf"\n +{name} +\d+ +[0-9.]+ +[0-9.]+ +[0-9.]+%" for name in KERNELS))
        self.assertRegex(table, r"\n# Aim: all_reduce within 3% .*: not judged ")
        self.assertRegex(table, r"\n# Aim: kernels at 85% .*: not judged ")


class Failures(unittest.TestCase):
    def assert_fails(self, arguments, message, **variables):
        result = subprocess.run(arguments, env=os.environ | variables, capture_output=True, text=True, timeout=TIMEOUT)
        self.assertEqual(result.returncode, 2, result.stderr)
        self.assertRegex(result.stderr, f"all_reduce_bench: .*{message}")

    def test_without_a_gpu_the_library_says_why(self):
        self.assert_fails(BRIEFLY, "needs a GPU.*CUDA_VISIBLE_DEVICES", CUDA_VISIBLE_DEVICES="")

    def test_a_gpu_that_is_not_there(self):
        self.assert_fails([*BRIEFLY, "--devices", "0,1"], "GPU 1.*sees 1 GPU", CUDA_DOUBLE_GPUS="1")

    def test_a_size_that_does_not_fit(self):
        self.assert_fails([*BRIEFLY, "-t", "2", "--sizes", "40M"], "bytes of GPU memory", CUDA_DOUBLE_MEMORY_MB="100")

    def test_a_plain_collective_that_never_ends_is_aborted(self):
        # lockstep's own calls take the peer kernel, so only the baseline's reach NCCL.
        self.assert_fails([*BRIEFLY, "-t", "2", "--peer-to-peer", "--sizes", "8"], "has waited for",
                          CUDA_DOUBLE_BLOCKED_FROM="2", LOCKSTEP_PROGRESS_TIMEOUT="1")


if __name__ == "__main__":
    unittest.main()
