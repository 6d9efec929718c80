"""Pretend hosts, each with its own network, temporary folder, shared memory and cache.

They are joined by a switch in this file, which delays and drops frames, since not every kernel
has netem. The switch has a network namespace of its own, so no traffic can go anywhere else.
"""

import collections
import contextlib
import fcntl
import json
import os
import random
import select
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from m3mpi.learners.core.jit import cache_root
from tests import support
from tests.support import ROOT, unavailable, until

_TUNSETIFF, _TAP_WITHOUT_HEADER = 0x400454CA, 0x1002
BOOT = """
hostname $1
mount --bind hosts /etc/hosts
mount -t tmpfs tmpfs /dev/shm
ip link set lo up
touch $1.up
exec sleep infinity
"""
# It stands in for ssh: it stays on the caller's host, and does not pass on its environment.
AGENT = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
home=$(dirname "$0")
nsenter --target="$(cat "$home/$host.pid")" --net --ipc --mount --uts \\
    env -i PATH="$PATH" HOME="$HOME" TMPDIR="$home/$host/tmp" sh -c "$*" || exit 255
"""


def switch(home, names):
    taps = {}
    for number, name in enumerate(names, 1):
        taps[tap := os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)] = name
        fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH", b"eth0", _TAP_WITHOUT_HEADER))
        pid = (home / f"{name}.pid").read_text()
        subprocess.run(["ip", "link", "set", "eth0", "netns", pid], check=True)
        setup = f"ip address add 192.0.2.{number}/24 dev eth0 && ip link set eth0 mtu 9000 up"
        subprocess.run(["nsenter", f"--target={pid}", "--net", "sh", "-c", setup], check=True)
    print(flush=True)
    frames, owners, chance = collections.deque(), {}, random.Random(0)
    link = {"delay": 0, "loss": 0, "cut": []}
    while True:
        wait = max(frames[0][0] - time.monotonic(), 0) if frames else None
        for source in select.select([0, *taps], [], [], wait)[0]:
            if source == 0:
                link |= json.loads(sys.stdin.readline())
                print(flush=True)
                continue
            try:
                frame = os.read(source, 10_000)
            except OSError:  # Its host is gone.
                del taps[source]
                continue
            owners[frame[6:12]] = source
            if taps[source] not in link["cut"] and chance.random() >= link["loss"]:
                frames.append((time.monotonic() + link["delay"], source, frame))
        while frames and frames[0][0] <= time.monotonic():
            _, source, frame = frames.popleft()
            for tap, name in taps.items():
                if tap != source and owners.get(frame[:6], tap) == tap and name not in link["cut"]:
                    with contextlib.suppress(OSError):
                        os.write(tap, frame)


class Hosts:
    def __init__(self, home, names, wire):
        self.home, self.names, self.wire = home, names, wire

    def pid(self, name):
        return int((self.home / f"{name}.pid").read_text())

    def link(self, **changes):
        """`delay` in seconds each way, `loss` as a share of frames, and which hosts are `cut`."""
        print(json.dumps(changes), file=self.wire.stdin, flush=True)
        self.wire.stdout.readline()

    def inside(self, name, *words):
        spaces = ["--net", "--ipc", "--mount", "--uts", f"--wdns={os.getcwd()}"]
        return ["nsenter", f"--target={self.pid(name)}", *spaces, *map(str, words)]

    def processes(self, name, program=""):
        """Those that were started on the host after it booted, of that program or any."""
        space, members = os.readlink(f"/proc/{self.pid(name)}/ns/net"), []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                is_here = os.readlink(entry / "ns/net") == space
                if is_here and (entry / "cmdline").read_bytes().startswith(os.fsencode(program)):
                    members.append(int(entry.name))
        return [pid for pid in members if pid != self.pid(name)]

    def ranks_on(self, name):
        return self.processes(name, sys.executable)

    def crash(self, name):
        for pid in self.processes(name):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def hide(self, folder):
        """Only the first host sees that folder from now on."""
        for name in self.names[1:]:
            subprocess.run(self.inside(name, "mount", "-t", "tmpfs", "tmpfs", folder), check=True)

    def launch(self, mpi="mpich", each=1, hosts=None, timeout=4, program=support.M3MPI):
        """The options with which `support.start` runs a command on so many ranks of each host."""
        names, agent = hosts or self.names, self.home / "agent"
        words, environment = support.launcher(each * len(names), mpi)
        places = ",".join(f"{name}:{each}" for name in names)
        if mpi == "openmpi":
            words += ["--host", places, "--mca", "plm_rsh_agent", agent, "--bind-to", "none"]
            words += ["--mca", "plm_rsh_no_tree_spawn", "1", "--mca", "pml", "ob1"]
        else:
            words += ["-hosts", places, "-launcher", "ssh", "-launcher-exec", agent]
        passed = {
            key: environment[key]
            for key in ("PYTHONPATH", "MPI4PY_LIBMPI", "LD_LIBRARY_PATH")
            if key in environment
        }
        settings = " ".join(f"{key}={value}" for key, value in passed.items())
        folders = (
            f"TMPDIR={self.home}/$(hostname)/tmp NUMBA_CACHE_DIR={self.home}/$(hostname)/cache"
        )
        shell = ["sh", "-c", f'{settings} {folders} M3MPI_HOST_TIMEOUT={timeout} exec "$@"', "sh"]
        return {"program": self.inside(names[0], *words, *shell, *program), "env": environment}


@contextlib.contextmanager
def running(count=2):
    if os.geteuid() or not shutil.which("ip") or not os.path.exists("/dev/net/tun"):
        unavailable("pretend hosts need root, iproute2 and /dev/net/tun")
    names = [f"host{number}" for number in range(1, count + 1)]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        home = Path(folder)
        addresses = "".join(f"192.0.2.{n} {name}\n" for n, name in enumerate(names, 1))
        (home / "hosts").write_text(f"127.0.0.1 localhost\n{addresses}")
        (home / "agent").write_text(AGENT)
        (home / "agent").chmod(0o700)
        spaces = ["--net", "--ipc", "--uts", "--mount"]

        def start(*words, **options):
            process = stack.enter_context(subprocess.Popen(["unshare", *words], **options))
            stack.callback(process.kill)
            return process

        for name in names:
            (home / name / "tmp").mkdir(parents=True)
            _copy_recent_kernels(home / name / "cache/m3mpi")
            boot = start(*spaces, "sh", "-ec", BOOT, "boot", name, cwd=home)
            until((home / f"{name}.up").exists, "a host did not boot")
            (home / f"{name}.pid").write_text(str(boot.pid))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
        wire = start("--net", sys.executable, "-m", "tests.cluster.hosts", folder, *names, **pipes)
        assert wire.stdout.readline(), "the switch did not start"
        cluster = Hosts(home, names, wire)
        for name in names:
            stack.callback(cluster.crash, name)
        yield cluster


def _copy_recent_kernels(target):
    """Or each host would compile them all."""
    target.mkdir(parents=True)
    for folder in sorted(cache_root().iterdir(), key=os.path.getmtime)[-16:]:
        shutil.copytree(folder, target / folder.name, ignore=shutil.ignore_patterns("*.part"))


if __name__ == "__main__":
    switch(Path(sys.argv[1]), sys.argv[2:])
