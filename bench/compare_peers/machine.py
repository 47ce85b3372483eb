"""The machine that the figures belong to."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Machine:
    cpu: str
    cores: int  # physical, within the affinity mask
    system: str
    load: float  # over the minute before the run


def this_machine():
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Machine(cpu=model[1] if model else platform.machine(),
                   cores=len({_core_of(cpu) for cpu in os.sched_getaffinity(0)}),
                   system=f"{platform.system()} {platform.release()}",
                   load=round(os.getloadavg()[0], 2))


def _core_of(cpu):
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return siblings.read_text() if siblings.exists() else cpu
