"""A lockstep cluster on loopback."""

import json
import subprocess
from pathlib import Path

from .processes import Command

HELPERS = Path(__file__).resolve().parents[2] / "cmake" / "local_cluster.sh"


def local_workers(arguments, count, transport="auto"):
    """The commands of `count` workers that each run `arguments`, the chief first."""
    ports = subprocess.check_output(["bash", "-c", 'source "$0" && free_ports "$1"', HELPERS, str(count)], text=True)
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports.split()]}
    configs = (json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(count))
    return [Command(arguments, {"TF_CONFIG": config, "LOCKSTEP_TRANSPORT": transport}) for config in configs]
