"""A running TensorBoard, with each of its two loaders, follows a run that grows, is killed and is resumed."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

PEER = sys.argv[1]
TAGS = {b"loss": "loss", 'it\'s "損失"/λ \\ 🙂'.encode(): 'it\'s "損失"/λ \\ 🙂', b"caf\xe9": "caf\\xe9"}
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def killed_at_the_end(command, **pipes):
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def eventually(look, wanted):
    deadline = time.monotonic() + 90
    while not wanted(seen := look()):
        if time.monotonic() > deadline:
            sys.exit(f"TensorBoard stays at {seen}")
        time.sleep(0.2)
    return seen


def write(peer, points):
    for step, value in points:
        for tag in TAGS:
            peer.stdin.write(b"%d %r %s\n" % (step, value, tag))
            peer.stdin.flush()
            assert peer.stdout.readline() == b"written\n"


def curve(address, tag):
    query = urllib.parse.urlencode({"run": "first", "tag": tag})
    try:
        with LOOPBACK.open(f"{address}/data/plugin/scalars/scalars?{query}", timeout=30) as reply:
            points = json.load(reply)
    except urllib.error.HTTPError as error:
        return error
    assert all(abs(wall_time - time.time()) < 600 for wall_time, _, _ in points)
    return [(step, float(value)) for _, step, value in points]


def expect(address, points):
    for tag in TAGS.values():
        eventually(lambda: curve(address, tag), lambda seen: seen == points)


def check(folder, load_fast):
    runs, log = folder / "runs", folder / "log"
    server = [sys.executable, "-m", "tensorboard.main", f"--logdir={runs}", "--host=127.0.0.1", "--port=0",
              "--reload_interval=1", f"--load_fast={load_fast}"]
    peer = [PEER, runs / "first"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    first = [(step, step / 4) for step in range(10)]
    resumed = [(6, -1.5), (7, float("inf"))]
    with log.open("w") as output, killed_at_the_end(server, stdout=output, stderr=output):
        address = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", log.read_text()), bool).group()
        with killed_at_the_end(peer, **pipes) as process:
            write(process, first[:3])
            expect(address, first[:3])
            write(process, first[3:])
        expect(address, first)
        with killed_at_the_end(peer, **pipes) as process:
            write(process, resumed)
            expect(address, first[:6] + resumed)
        # An evaluator's curve hides no other, however early it starts.
        subprocess.run(peer, input=b"2 0.5 accuracy\n", stdout=subprocess.DEVNULL, check=True)
        eventually(lambda: curve(address, "accuracy"), lambda seen: seen == [(2, 0.5)])
        expect(address, first[:6] + resumed)
    print(f"TensorBoard with --load_fast={load_fast} follows a growing, killed and resumed run")


for loader in ("false", "true"):
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch), loader)
