"""worker.cpp in PyTorch, over Gloo. It prints its median step, in seconds.

Usage: ddp_worker.py apart|together STEPS CHANNELS RANK STORE_FILE
"""

import statistics
import sys
import time
from pathlib import Path

import torch  # type: ignore[import-not-found]
from torch import distributed, nn

NORMS = 53
WARM_UP_STEPS = 5


def median_step(mode: str, steps: int, channels: int) -> float:
    torch.manual_seed(distributed.get_rank())
    model = nn.Sequential()
    for _ in range(NORMS):
        model.extend([nn.Linear(channels, channels), nn.BatchNorm1d(channels), nn.ReLU()])
    if mode != "apart":
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    batch = torch.randn(32, channels)

    seconds = []
    distributed.barrier()
    for _ in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    distributed.barrier()
    return statistics.median_high(seconds[WARM_UP_STEPS:])


def main(mode: str, steps: str, channels: str, rank: str, store: str) -> None:
    distributed.init_process_group("gloo", init_method=Path(store).as_uri(), rank=int(rank), world_size=2)
    print(median_step(mode, int(steps), int(channels)))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
