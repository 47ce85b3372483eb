"""Runs the real all_reduce_bench, whose path is in ALL_REDUCE_BENCH."""

import itertools
import json
import os
import statistics
import subprocess
import unittest

from compare_peers.cluster import local_workers
from compare_peers.processes import Command, run_job

PROGRAM = os.environ["ALL_REDUCE_BENCH"]
BUILT_WITH_CUDA = os.environ.get("BUILT_WITH_CUDA") == "ON"
BRIEFLY = [PROGRAM, "-n", "1", "-w", "0", "--batches", "1"]
EVERYTHING = [*BRIEFLY, "--json", "-d", "all", "-o", "all", "--sizes", "0,8,1000,70001"]
TIMEOUT = 120

ELEMENT_SIZES = {"int8": 1, "uint8": 1, "int32": 4, "uint32": 4, "int64": 8, "uint64": 8,
                 "half": 2, "float": 4, "double": 8, "bfloat16": 2}
OPERATIONS = ["sum", "prod", "max", "min", "avg"]


def output_of(flags):
    return run_job([Command(BRIEFLY + flags.split())], TIMEOUT)[0]


def report_of(flags):
    return json.loads(output_of(f"--json {flags}"))


class Results(unittest.TestCase):
    def assert_all_right(self, commands, ranks):
        report = json.loads(run_job(commands, TIMEOUT)[0])
        self.assertEqual((report["ranks"], report["wrong"]), (ranks, 0))
        cases = itertools.product(ELEMENT_SIZES.items(), OPERATIONS, [0, 8, 1000, 70001])
        expected = [(name, op, size // element, size - size % element, 0) for (name, element), op, size in cases]
        self.assertEqual([(row["type"], row["redop"], row["count"], row["size"], row["wrong"])
                          for row in report["results"]], expected)

    def test_every_type_and_operation_is_right_with_three_threads(self):
        self.assert_all_right([Command([*EVERYTHING, "-t", "3"])], ranks=3)

    def test_every_type_and_operation_is_right_with_two_workers(self):
        for memory, transport in [("allocate", "auto"), ("private", "auto"), ("private", "tcp")]:
            with self.subTest(memory=memory, transport=transport):
                self.assert_all_right(local_workers([*EVERYTHING, "--memory", memory], 2, transport), ranks=2)

    def test_every_collective_is_right_on_whole_parts(self):
        every = [*BRIEFLY, "--json", "--collective", "all", "-d", "float,bfloat16", "--sizes", "4,70001"]
        expected = [("all_reduce", "float", 4, 70000), ("all_reduce", "bfloat16", 4, 70000),
                    ("all_gather", "float", 12, 69996), ("broadcast", "float", 4, 70000),
                    ("reduce_scatter", "float", 12, 69996), ("reduce_scatter", "bfloat16", 6, 69996),
                    ("all_to_all", "float", 12, 69996), ("send_receive", "float", 4, 70000)]
        for commands in ([Command([*every, "-t", "3"])], local_workers([*every, "--memory", "private"], 3)):
            rows = json.loads(run_job(commands, TIMEOUT)[0])["results"]
            self.assertEqual([(row["collective"], row["type"], row["size"], row["wrong"]) for row in rows],
                             [(name, datatype, size, 0) for name, datatype, *sizes in expected for size in sizes])

    def test_replicas_on_one_core_have_no_distance(self):
        for when in ("before", "after"):
            self.assertEqual(report_of(f"-t 2 --sizes 8 --one-core {when}")["results"][0]["ping_ns"], [None, None])

    def test_bandwidths_follow_from_size_time_and_ranks(self):
        report = report_of("--distribute mirror -t 3 --bind --sizes 1K,64K")
        for row in report["results"]:
            self.assertAlmostEqual(row["algbw"] * 1e9 * row["time_us"] * 1e-6 / row["size"], 1, places=6)
            self.assertAlmostEqual(row["busbw"] / row["algbw"], 4 / 3, places=6)
        self.assertAlmostEqual(report["avg_busbw"] / statistics.mean(row["busbw"] for row in report["results"]), 1)

    def test_a_call_that_does_nothing_still_gets_a_positive_time(self):
        for row in report_of("--distribute single -b 0 -e 64K")["results"]:
            self.assertGreater(row["time_us"], 0)

    def test_unchecked_results_are_not_called_right(self):
        self.assertIsNone(report_of("-c 0 --sizes 8")["wrong"])
        self.assertRegex(output_of("-c 0 --sizes 8"), r"(?s) N/A .*not checked")

    def test_the_table_has_the_columns_of_nccl_tests(self):
        table = output_of("-t 2 -d half -o mean --sizes 1K")
        self.assertRegex(table, r"# +size +count +type +redop +time +algbw +busbw +#wrong +ping\n")
        self.assertRegex(table, r"\n +1024 +512 +half +avg +<?[0-9.]+ +[0-9.]+ +[0-9.]+ +0 +(-|\d+)/(-|\d+)\n")
        self.assertRegex(table, r"# Wrong elements +: 0 OK\n# Avg bus bandwidth : [0-9.]+ GB/s\n$")


class Flags(unittest.TestCase):
    def test_ranges_give_these_sizes(self):
        for flags, sizes in {"-e 40": [8, 16, 32],
                             "-e 4": [4],
                             "-b 1k -e 1M -f 32": [1 << 10, 32 << 10, 1 << 20],
                             "--minbytes 010 --maxbytes 30 --stepbytes 10": [10, 20, 30],
                             "-b 0 -e 4": [0, 1, 2, 4]}.items():
            with self.subTest(flags):
                self.assertEqual([row["size"] for row in report_of(f"-d int8 {flags}")["results"]], sizes)

    def test_a_bad_flag_gets_one_line_that_names_it(self):
        for flags, message in {"-b 12Q": '--minbytes is "12Q"',
                               "-e 65G": "0 to 64G",
                               "-e 17179869184G": "0 to 64G",  # 2^64 bytes
                               "--maxbytes=-8": '--maxbytes is "-8"',
                               "-b 2K -e 1K": "at most --maxbytes",
                               "-f 1": "--stepfactor",
                               "-i 0": "--stepbytes",
                               "-i 1": "at most 10000 sizes",
                               "-f 2 -i 8": "excludes",
                               "--sizes 8 -b 8": "excludes",
                               "--sizes 8,,16": "--sizes",
                               "--sizes 8,": "--sizes",
                               "-n 0": "--iters",
                               "-w many": "--warmup_iters",
                               "-t 1025": "1 to 1024",
                               "-d complex": "bfloat16, or all",
                               "--collective broadcast,": "send_receive, or all",
                               "--one-core now": "before or after",
                               "--device cuda --collective all": "--collective is only for --device cpu",
                               "-o xor": "avg, or all",
                               "--memory gpu": "allocate or private",
                               "--distribute ring": "single, mirror or multi",
                               "--distribute single -t 2": "--nthreads",
                               "--device tpu": "cpu or cuda",
                               "--devices 0": "--devices is only for --device cuda",
                               "--device cpu --peer-to-peer": "--peer-to-peer is only for --device cuda",
                               "--no-check-calls": "--no-check-calls is only for --device cuda",
                               "--device cuda --bind": "--bind is only for --device cpu",
                               "--device cuda --memory private": "--memory is only for --device cpu",
                               "--device cuda --devices 0,": "an item of --devices",
                               "--device cuda --devices=-1": "0 to 63",
                               "--device cuda --devices 0,1 -t 3": "--nthreads is 3",
                               "--device cuda --devices 0,1 --distribute single": "one GPU with --distribute single",
                               "--frobnicate": "--frobnicate"}.items():
            with self.subTest(flags):
                result = subprocess.run([PROGRAM, *flags.split()], capture_output=True, text=True, timeout=TIMEOUT)
                self.assertEqual((result.returncode, result.stdout, result.stderr.count("\n")), (2, "", 1))
                self.assertIn(message, result.stderr)

    def test_cuda_says_whether_the_gpu_or_the_toolkit_is_missing(self):
        result = subprocess.run([PROGRAM, "--device", "cuda"], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
                                capture_output=True, text=True, timeout=TIMEOUT)
        self.assertEqual((result.returncode, result.stdout), (2, ""))
        self.assertIn("needs a GPU" if BUILT_WITH_CUDA else "-DLOCKSTEP_CUDA=ON", result.stderr)


if __name__ == "__main__":
    unittest.main()
