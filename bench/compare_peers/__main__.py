"""Builds, runs and reports. Exits with 1 if a contestant failed, and with 2 if nothing could be run."""

import subprocess
import sys
import time
from pathlib import Path

from .calls import rows_of
from .contestants import Setup, own_contestants, peer_contestants
from .flags import parse_flags
from .installed import (NO_MPICH, NO_ONECCL, BadPrefix, Installed, find_mpich, find_oneccl, find_open_mpi,
                        open_mpi_version)
from .machine import this_machine
from .plots import draw_plots
from .processes import exit_on_stop_signals
from .report import TITLES, as_table
from .results import Results, as_json, merged
from .rounds import run_rounds
from .scouting import scout
from .settings import ONE_HOST, TCP
from .standings import Standing

ROOT = Path(__file__).resolve().parents[2]


def say(text):
    print(text, file=sys.stderr)


def optional_peers(flags):
    def usable(found, program, advice):
        if not found and advice:
            say(advice)
        elif found and flags.bin and not (flags.bin / program).exists():
            say(f"{flags.bin} has no {program}, so that peer is left out. A run without --bin builds it.")
            return None
        return found

    if flags.lockstep_only or flags.against:
        return Installed()
    return Installed(usable(find_mpich(flags.mpich), "mpich_peer", NO_MPICH),
                     usable(find_oneccl(flags.oneccl), "oneccl_peer", NO_ONECCL),
                     usable(find_open_mpi(flags.open_mpi), "open_mpi_peer", None), open_mpi_version() or 4)


def build(installed):
    subprocess.check_call([ROOT / "bench/peers/build", installed.mpich.wrapper if installed.mpich else "",
                           installed.oneccl.root if installed.oneccl else "",
                           installed.open_mpi.wrapper if installed.open_mpi else ""], stdout=sys.stderr)


def run_case(setup, installed, flags):
    title = f"{TITLES[setup.link]}, {setup.ranks} ranks"
    start = time.monotonic()
    rows = rows_of(flags.collectives, flags.types, flags.sizes, setup.ranks)
    peers = [] if flags.lockstep_only or flags.against else peer_contestants(setup, installed)
    peers = [peer for peer in peers if peer.library not in flags.without]
    scouted = flags.scouting.scouting_for(setup.case, peers, rows) if flags.scouting else None
    if peers and not scouted:
        say(f"{title}: scouting {len(peers)} settings{', which the saved scouting lacks' if flags.scouting else ''}")
        scouted = scout(peers, setup, rows, flags.patience, flags.timeout)
    say(f"{title}: the rounds start after {time.monotonic() - start:.0f} s")
    entries = run_rounds(own_contestants(setup, flags.memory) + peers, scouted or [], setup, rows, flags.rounds,
                         flags.timeout)
    if flags.against and (saved := flags.against.standing_of(setup.case)):
        entries += [entry for entry in saved.entries if entry.is_peer and not entry.error]
    say(f"{title}: done after {time.monotonic() - start:.0f} s")
    return Standing(*setup.case, rows, scouted or [], entries)


def measure(flags):
    installed = optional_peers(flags)
    if not flags.bin:
        build(installed)
    machine = this_machine()
    setups = [Setup(flags.bin or ROOT / "build/default/bin", link, ranks, ranks <= machine.cores)
              for ranks in flags.ranks for link in ([flags.only] if flags.only else [ONE_HOST, TCP])]
    results = Results(machine, flags.rounds, [])
    for setup in setups:
        results.standings.append(run_case(setup, installed, flags))
        if flags.save:
            flags.save.write_text(as_json(results))
    return results


def main():
    flags = parse_flags()
    try:
        if flags.plots:
            flags.plots.mkdir(parents=True, exist_ok=True)  # before the run, which a bad folder would waste
        if flags.save:
            flags.save.touch()
        results = merged(flags.saved) if flags.saved else measure(flags)
        if flags.save and flags.saved:
            flags.save.write_text(as_json(results))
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
