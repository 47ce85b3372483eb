"""The commands of each trainer's two jobs: workers that train together, and processes that train apart."""

from dataclasses import dataclass, replace
from pathlib import Path

from compare_peers.cluster import local_workers
from compare_peers.processes import Command, JobFailed, run_job

WORKERS = 2
ONE_THREAD = {"OMP_NUM_THREADS": 1, "MKL_NUM_THREADS": 1}


@dataclass(frozen=True)
class Task:
    epochs: int
    global_batch: int
    data: str


@dataclass(frozen=True)
class Lockstep:
    program: Path
    name = "lockstep"

    def commands(self, task, together, _folder):
        arguments = [self.program, "--json", "--epochs", task.epochs, "--data", task.data, "--global-batch"]
        if together:
            return local_workers([*arguments, task.global_batch, "--distribute", "multi"], WORKERS)
        return [Command([*arguments, task.global_batch // WORKERS, "--distribute", "single"]) for _ in range(WORKERS)]


@dataclass(frozen=True)
class LibTorch(Lockstep):
    """fashion_mnist_torch, which has the same flags and output."""
    name = "lockstep on LibTorch"

    def commands(self, task, together, folder):
        return [replace(command, variables=command.variables | ONE_THREAD) for command in super().commands(task, together, folder)]


@dataclass(frozen=True)
class PyTorch:
    python: str
    name = "PyTorch DDP"

    def is_installed(self, timeout):
        try:
            run_job([Command([self.python, "-c", "import torch.distributed"])], timeout)
        except JobFailed:
            return False
        return True

    def commands(self, task, together, folder):
        variables = {"GLOO_SOCKET_IFNAME": "lo", **ONE_THREAD}
        return [Command([self.python, Path(__file__).with_name("torch_worker.py"), "together" if together else "apart",
                         rank, WORKERS, Path(folder, "store"), task.epochs, task.global_batch // WORKERS, task.data],
                        variables) for rank in range(WORKERS)]
