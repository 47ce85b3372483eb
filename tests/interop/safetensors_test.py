"""Python's safetensors reads what lockstep writes, and the reverse. The only argument is safetensors_peer."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import google_crc32c
import ml_dtypes
import numpy
import safetensors
from safetensors.numpy import save_file

PEER = sys.argv.pop()
AWKWARD = '层 "é"\\\n\t🙂'
TYPES = {"F64": "<f8", "F32": "<f4", "BF16": ml_dtypes.bfloat16, "I64": "<i8", "I16": "<i2", "U8": "u1", "BOOL": "?"}


def load(path):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    return metadata, {name: numpy.frombuffer(tensor["data"], TYPES[tensor["dtype"]]).reshape(tensor["shape"])
                      for name, tensor in safetensors.deserialize(path.read_bytes())}


def checksum(data):
    return f"{google_crc32c.value(data):08x}"


class Safetensors(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def save(self, *source):
        ending = subprocess.run([PEER, self.folder, *source], capture_output=True, text=True, timeout=60)
        self.assertEqual((ending.returncode, "warning" in ending.stderr), (0, False), ending.stderr)
        return max(self.folder.glob("checkpoint-*"))

    def test_python_reads_whole_tensors_and_the_documented_metadata(self):
        path = self.save()
        metadata, tensors = load(path)
        with safetensors.safe_open(path, "numpy") as file:
            self.assertEqual(file.get_tensor("weights").tolist(), [[0.25, 0.5, 0.75], [1, 1.25, 1.5]])
        self.assertEqual(tensors["columns"].tolist(), [list(range(1, 8)), list(range(8, 15))])
        self.assertEqual(tensors["runs"].tolist(), list(range(1, 15)))
        self.assertEqual(tensors[AWKWARD].astype(float).tolist(), [1, -0.5, 256])
        self.assertEqual((tensors["scalar"].tolist(), tensors["empty"].shape), (1.1, (0, 5)))
        self.assertEqual(tensors["flags"].tolist(), [True, False, True])
        self.assertEqual(tensors["lockstep.own/2/note"].tobytes(), b"xx")
        self.assertEqual([metadata[f"lockstep.{key}"] for key in ("version", "step", "replicas", "data.order")],
                         ["2", "1", "3", str(2**64 - 1)])
        self.assertEqual(metadata["format"], "pt")

        for name, tensor in tensors.items():
            self.assertEqual(metadata[f"lockstep.crc32c.{name}"], checksum(tensor.tobytes()))
        fields = [field for key in sorted(metadata) if key != "lockstep.checksum" for field in (key, metadata[key])]
        for name, tensor in sorted(safetensors.deserialize(path.read_bytes())):
            fields += [name, tensor["dtype"], str(tensor["shape"])]
        self.assertEqual(metadata["lockstep.checksum"], checksum("".join(f"{field}\0" for field in fields).encode()))

    def test_lockstep_loads_a_subset_of_pythons_file_and_converts_floats(self):
        source = self.folder / "pretrained.safetensors"
        save_file({"weights": numpy.array([[1, 2, 3], [4, 5, 6.5]], numpy.float16),
                   "columns": -numpy.arange(14.0).reshape(2, 7),
                   AWKWARD: numpy.array([3, 2, 1], numpy.float32),
                   "unused": numpy.zeros((3, 1), numpy.complex64)}, source, {"format": "pt"})
        _, tensors = load(self.save(source))
        self.assertEqual(tensors["weights"].tolist(), [[1, 2, 3], [4, 5, 6.5]])
        self.assertEqual(tensors["columns"].ravel().tolist(), list(range(0, -14, -1)))
        self.assertEqual(tensors[AWKWARD].astype(float).tolist(), [3, 2, 1])
        self.assertEqual(tensors["runs"].tolist(), list(range(1, 15)))

    def test_a_checkpoint_that_python_wrote_anew_is_still_sound(self):
        path = self.save()
        before = path.read_bytes()
        metadata, tensors = load(path)
        save_file(tensors, path, metadata)
        self.assertNotEqual(path.read_bytes(), before)
        self.assertEqual(self.save().name, "checkpoint-000002-step-2.safetensors")


if __name__ == "__main__":
    unittest.main()
