"""Running an example, and reading what it printed."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

from compare_peers.processes import Command, JobFailed, run_job

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = 3600


@dataclass
class Run:
    """What the workers of one job printed, the chief first."""

    outputs: list[str]

    def result(self, name: str, worker: int = 0) -> float:
        return float(self._json(worker)[name])

    def require_same_weights(self) -> "Run":
        if len({self._json(worker)["weights_hash"] for worker in range(len(self.outputs))}) != 1:
            raise JobFailed("the workers ended with different weights")
        return self

    def warnings(self) -> list[str]:
        return [line for output in self.outputs for line in output.splitlines() if "lockstep: warning" in line]

    def losses_by_second(self, tokens_a_step: int) -> dict[float, float]:
        """From the progress lines of gpt, whose speed is that since its first step."""
        lines = re.findall(r"^step (\d+)/\d+: loss ([\d.]+), .* (\d+) tokens/s$", self.outputs[0], re.MULTILINE)
        return {int(step) * tokens_a_step / int(speed): float(loss) for step, loss, speed in lines}

    def _json(self, worker: int) -> dict[str, float | str]:
        found: dict[str, float | str] = json.loads(re.findall(r"^\{.*\}$", self.outputs[worker], re.MULTILINE)[-1])
        return found


def run(commands: list[Command]) -> Run:
    """Each command gets --json. Its standard error is kept too."""
    script = 'set -o pipefail; "$@" --json 2>&1 | tee -a /dev/stderr'
    return Run(
        run_job(
            [replace(command, arguments=["bash", "-c", script, "bash", *command.arguments]) for command in commands],
            TIMEOUT,
        )
    )


def write_text(path: Path) -> Path:
    """The manual, as in the examples' README."""
    path.write_bytes(b"".join(page.read_bytes() for page in sorted((ROOT / "docs").glob("*.md"))))
    return path
