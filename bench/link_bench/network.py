"""Hosts on one bridge, as unnamed network namespaces that end with this process."""

import contextlib
import json
import os
import subprocess
import sys

from compare_peers.processes import Command, JobFailed, run_job

CONNECTION_CLASSES = 64


def _run(arguments, script):
    done = subprocess.run(arguments, input=script, text=True, capture_output=True, timeout=30, check=False)
    if done.returncode != 0:
        raise JobFailed(f"{' '.join(arguments)} failed: {done.stderr.strip()}")


def restart_in_own_namespace(module):
    """Replaces this process with `module --inside`, where the machine's own network is never touched. Returns if it cannot."""
    for unshare in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        if subprocess.call([*unshare, "ip", "link", "add", "type", "veth"], stderr=subprocess.DEVNULL) == 0:
            os.execvp("unshare", [*unshare, sys.executable, "-B", "-m", module, *sys.argv[1:], "--inside"])


class Network(contextlib.ExitStack):
    """Make it only inside a namespace of this process's own, where the bridge goes."""

    def __init__(self, hosts):
        super().__init__()
        self.hosts = hosts
        self._holders = []

    def __enter__(self):
        _run(["ip", "-batch", "-"], "link set lo up\nlink add name hub type bridge\nlink set hub up\n")
        for host in range(self.hosts):
            # The namespace lives as long as this `cat`, and exists once that has echoed.
            holder = self.enter_context(subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE,
                                                         stdout=subprocess.PIPE, bufsize=0))
            holder.stdin.write(b"\n")
            holder.stdout.readline()
            self._holders.append(holder)
            _run(["ip", "-batch", "-"], f"link add name port{host} type veth peer name eth0 netns {holder.pid}\n"
                                        f"link set port{host} master hub up\n")
            _run([*self.on(host), "ip", "-batch", "-"],
                 f"address add {self.address(host)}/24 dev eth0\nlink set eth0 up\nlink set lo up\n")
        return self

    @staticmethod
    def address(host):
        return f"192.0.2.{host + 1}"

    def on(self, host):
        """What comes before a command that is to run on `host`."""
        return ["nsenter", f"--net=/proc/{self._holders[host].pid}/ns/net"]

    def limit_links(self, megabits):
        """Both directions of every host's link, as on a switch."""
        shape = f"root tbf rate {megabits}mbit burst 128kb latency 20ms\n"
        for host in range(self.hosts):
            _run(["tc", "-batch", "-"], f"qdisc add dev port{host} {shape}")
            _run([*self.on(host), "tc", "-batch", "-"], f"qdisc add dev eth0 {shape}")

    def limit_connections(self, megabits):
        """After `limit_links`: each connection too, as clouds do. Two that hash alike share one limit."""
        classes = "".join(f"class add dev eth0 parent 1: classid 1:{number:x} htb rate {megabits}mbit burst 128kb "
                          "cburst 128kb quantum 65536\n" for number in range(1, CONNECTION_CLASSES + 1))
        rule = f"meta priority set jhash tcp sport . tcp dport mod {CONNECTION_CLASSES} offset {(1 << 16) + 1}"
        for host in range(self.hosts):
            _run([*self.on(host), "tc", "-batch", "-"], f"qdisc replace dev eth0 root handle 1: htb\n{classes}")
            _run([*self.on(host), "nft", "-f", "-"],
                 f"table ip limits {{\nchain out {{\ntype filter hook output priority 0\n{rule}\n}}\n}}\n")

    def iperf3_bytes_per_second(self, seconds, timeout):
        """What one connection from host 0 to host 1 delivers, after a second to get going."""
        # The client tries again until the server listens.
        client = 'for _ in $(seq 100); do result=$("$@") && [[ $result != *\'"error"\'* ]] && break; sleep 0.05; done; echo "$result"'
        output = run_job([Command([*self.on(0), "bash", "-c", client, "bash", "iperf3", "--client", self.address(1),
                                   "--json", "--omit", 1, "--time", seconds]),
                          Command([*self.on(1), "iperf3", "--server", "--one-off"])], timeout)[0]
        return json.loads(output)["end"]["sum_received"]["bits_per_second"] / 8

    def workers(self, count, arguments, variables):
        """One on each of the first `count` hosts."""
        cluster = {"LOCKSTEP_WORLD_SIZE": str(count), "LOCKSTEP_CHIEF": f"{self.address(0)}:7000"} | variables
        return [Command([*self.on(host), *arguments], cluster | {"LOCKSTEP_RANK": str(host)}) for host in range(count)]
