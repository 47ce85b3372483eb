"""Three hosts whose packets all pass through one queue, as on one WiFi channel."""

import json
import subprocess
from collections.abc import Sequence

from compare_peers.processes import Command, JobFailed
from link_bench.network import Network

HOSTS = 3


def _output(arguments: list[str], script: str = "") -> str:
    done = subprocess.run(arguments, input=script, text=True, capture_output=True, timeout=30, check=False)
    if done.returncode != 0:
        raise JobFailed(f"{' '.join(arguments)} failed: {done.stderr.strip()}")
    return done.stdout


class SharedLink:
    """The queue in front of a `Network` of three hosts. It holds a second of packets."""

    def __init__(self, network: Network, megabits: int) -> None:
        self._network = network
        _output(["ip", "-batch", "-"], "link add name air type ifb\nlink set air up\n")
        rules = [f"qdisc add dev air root tbf rate {megabits}mbit burst {max(32, megabits // 4)}kb latency 1s"]
        for host in range(HOSTS):
            rules += [
                f"qdisc add dev port{host} ingress",
                f"filter add dev port{host} ingress u32 match u32 0 0 action mirred egress redirect dev air",
            ]
        _output(["tc", "-batch", "-"], "\n".join([*rules, ""]))

    @staticmethod
    def bytes_so_far() -> int:
        """With all headers, acknowledgements and heartbeats."""
        return int(json.loads(_output(["tc", "-s", "-j", "qdisc", "show", "dev", "air"]))[0]["bytes"])

    def workers(self, arguments: Sequence[object]) -> list[Command]:
        commands: list[Command] = self._network.workers(HOSTS, [*arguments, "--distribute", "multi"], {})
        return commands
