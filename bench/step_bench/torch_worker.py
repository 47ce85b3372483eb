"""A step's communication under DDP, alone and with ZeroRedundancyOptimizer, over Gloo. It prints as worker.cpp does.

Usage: torch_worker.py RANK RANKS STORE_FILE STEPS SIZE...
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found]
from torch import distributed, nn
from torch.distributed.optim import ZeroRedundancyOptimizer  # type: ignore[import-not-found]


class Tensors(nn.Module):  # type: ignore[misc]
    """A model whose backward pass only adds `scale` to each gradient."""

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.zeros(size) for size in sizes)

    def forward(self, scale: float) -> Any:
        return scale * sum(weight.sum() for weight in self.weights)


class CopyOnce(torch.optim.Optimizer):  # type: ignore[misc]
    """Copies the gradients to the weights in its first step, which is checked, and then updates nothing."""

    def __init__(self, params: Any) -> None:
        super().__init__(params, {})
        self.has_copied = False

    def step(self) -> None:
        for weight in [] if self.has_copied else self.param_groups[0]["params"]:
            weight.data.copy_(weight.grad)
        self.has_copied = True


def median_ms(model: Any, steps: int, optimizer: Any = None) -> float:
    """After two steps of warm-up, since DDP makes its buckets anew in the second."""
    times = []
    for _ in range(2 + steps):
        loss = model(2 * distributed.get_rank() + 1)
        model.zero_grad(set_to_none=False)
        distributed.barrier()
        start = time.perf_counter()
        loss.backward()
        if optimizer:
            optimizer.step()
        distributed.barrier()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[2:])


def report(mode: str, detail: str, ms: float, results: list[Any]) -> None:
    ranks = distributed.get_world_size()  # and the mean of the first odd numbers
    if not all(result.min() == ranks == result.max() for result in results):
        sys.exit(f"a {mode} step was wrong")
    print(json.dumps({"mode": mode, "detail": detail, "ranks": ranks, "ms": ms, "ping_ns": []}), flush=True)


def main(rank: str, ranks: str, store: str, steps: str, *sizes: str) -> None:
    distributed.init_process_group("gloo", init_method=Path(store).as_uri(), rank=int(rank), world_size=int(ranks))
    tensors = Tensors([int(size) for size in sizes])
    backward_ms = median_ms(tensors, int(steps))
    tensors.zero_grad()

    model = nn.parallel.DistributedDataParallel(tensors, gradient_as_bucket_view=True)
    report("plain", "DDP", median_ms(model, int(steps)) - backward_ms, [weight.grad for weight in tensors.weights])

    zero = ZeroRedundancyOptimizer(model.parameters(), CopyOnce, parameters_as_bucket_view=True)
    added_ms = median_ms(model, int(steps), zero) - backward_ms
    report("sharded", "DDP and ZeroRedundancyOptimizer", added_ms, list(tensors.weights))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
