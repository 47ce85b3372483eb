"""Builds, runs and reports. Exits with 1 if a contestant failed, and with 2 if nothing could be run."""

import subprocess
import sys
import time
from pathlib import Path

from .contestants import Setup, own_contestants, peer_contestants
from .flags import parse_flags
from .installed import NO_MPICH, NO_ONECCL, BadPrefix, Installed, find_mpich, find_oneccl
from .machine import this_machine
from .plots import draw_plots
from .processes import exit_on_stop_signals
from .report import TITLES, as_table
from .results import Results, as_json
from .rounds import run_rounds
from .scouting import scout
from .settings import ONE_HOST, TCP
from .standings import Standing

ROOT = Path(__file__).resolve().parents[2]


def say(text):
    print(text, file=sys.stderr)


def optional_peers(flags):
    def usable(found, program, advice):
        if not found:
            say(advice)
        elif flags.bin and not (flags.bin / program).exists():
            say(f"{flags.bin} has no {program}, so that peer is left out. A run without --bin builds it.")
            return None
        return found

    if flags.lockstep_only:
        return Installed()
    return Installed(usable(find_mpich(flags.mpich), "mpich_peer", NO_MPICH),
                     usable(find_oneccl(flags.oneccl), "oneccl_peer", NO_ONECCL))


def build(installed):
    subprocess.check_call([ROOT / "bench/peers/build", installed.mpich.wrapper if installed.mpich else "",
                           installed.oneccl.root if installed.oneccl else ""], stdout=sys.stderr)


def run_case(setup, installed, flags):
    title = f"{TITLES[setup.link]}, {setup.ranks} ranks"
    start = time.monotonic()
    peers = [] if flags.lockstep_only else peer_contestants(setup, installed)
    scouted = flags.scouting.scouting_for(setup, peers, flags.sizes) if flags.scouting else None
    if peers and not scouted:
        say(f"{title}: scouting {len(peers)} settings{', which the saved scouting lacks' if flags.scouting else ''}")
        scouted = scout(peers, setup, flags.sizes, flags.patience, flags.timeout)
    say(f"{title}: the rounds start after {time.monotonic() - start:.0f} s")
    entries = run_rounds(own_contestants(setup) + peers, scouted or [], setup, flags.sizes, flags.rounds, flags.timeout)
    say(f"{title}: done after {time.monotonic() - start:.0f} s")
    return Standing(setup.link, setup.ranks, setup.bound, flags.sizes, scouted or [], entries)


def measure(flags):
    installed = optional_peers(flags)
    if not flags.bin:
        build(installed)
    machine = this_machine()
    setups = [Setup(flags.bin or ROOT / "build/default/bin", link, ranks, ranks <= machine.cores)
              for ranks in flags.ranks for link in ([flags.only] if flags.only else [ONE_HOST, TCP])]
    return Results(machine, flags.rounds, [run_case(setup, installed, flags) for setup in setups])


def main():
    flags = parse_flags()
    try:
        if flags.plots:
            flags.plots.mkdir(parents=True, exist_ok=True)  # before the run, which a bad folder would waste
        results = flags.saved or measure(flags)
        print((as_json if flags.json else as_table)(results))
        if flags.plots:
            draw_plots(results, flags.plots)
    except subprocess.CalledProcessError as error:
        say(f"bench/run peers: {error.cmd[0]} failed")
        return 2
    except (BadPrefix, OSError) as error:
        say(f"bench/run peers: {error}")
        return 2

    failures = [entry.name for standing in results.standings for entry in standing.failures]
    if failures:
        say(f"bench/run peers: these failed: {'; '.join(dict.fromkeys(failures))}")
    return 1 if failures else 0


if __name__ == "__main__":
    exit_on_stop_signals()
    sys.exit(main())
