"""A real Slurm with two pretend nodes, inside namespaces that end with their first process."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests import support
from tests.support import TIMEOUT, descendants, launcher, unavailable

NODES = ("alpha", "beta")
BOOT = """
ip link set lo up
ip link add quiet up type bridge  # Slurm resolves no name unless some interface has an address
ip address add 192.0.2.1/32 dev quiet
mount -t tmpfs tmpfs /dev/shm
mount --bind hosts /etc/hosts
hostname head
munged --force --socket=$PWD/munge --key-file=key --pid-file=munge.pid \\
    --seed-file=seed --log-file=munge.log
slurmctld
for node in "$@"; do unshare --uts sh -c "hostname $node && slurmd -N $node"; done
touch booted
while sleep 1; do :; done
"""


def configuration(home):
    keys = {
        "ClusterName": "test",
        "SlurmctldHost": "head",
        "SlurmUser": "root",
        "AuthInfo": f"socket={home}/munge,cred_expire=5",  # the wait before a requeued job runs
        "StateSaveLocation": home,
        "SlurmdSpoolDir": f"{home}/%n",
        "TmpFS": f"{home}/%n",  # or the nodes' PMIx servers collide
        "SlurmctldPidFile": f"{home}/head.pid",
        "SlurmdPidFile": f"{home}/%n.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "DefMemPerNode": 100,  # too little for any job
        "MailProg": "/bin/true",
    }
    nodes = [
        f"NodeName={node} CPUs=2 RealMemory=4000 Port={7100 + n}" for n, node in enumerate(NODES)
    ]
    return "\n".join(
        [
            *(f"{k}={v}" for k, v in keys.items()),
            *nodes,
            "PartitionName=all Nodes=ALL Default=YES GraceTime=60",
            "PartitionName=urgent Nodes=ALL PriorityTier=2\n",
        ]
    )


class Cluster:
    def __init__(self, first_process, home):
        self.first_process, self.env = first_process, {"SLURM_CONF": f"{home}/slurm.conf"}

    def inside(self, *program):
        return [
            "nsenter",
            f"--target={self.first_process}",
            "--net",
            "--pid",
            "--ipc",
            "--mount",
            "--uts",
            f"--wdns={os.getcwd()}",
            *program,
        ]

    def ask(self, *words):
        environment = launcher(None)[1] | self.env
        return subprocess.run(
            self.inside(*words), env=environment, capture_output=True, text=True, timeout=TIMEOUT
        ).stdout

    def drain(self):
        until(lambda: not self.ask("squeue", "--noheader"), "the queue did not empty")


def until(condition, fault):
    support.until(condition, fault, nap=0.2)  # each question to Slurm starts a process


@contextlib.contextmanager
def running():
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "ip"))):
        unavailable("a private Slurm needs root, slurm-wlm, munge and iproute2")
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "slurm.conf").write_text(configuration(home))
        (home / "hosts").write_text(f"127.0.0.1 localhost head {' '.join(NODES)}\n")
        (home / "key").write_bytes(os.urandom(64))
        (home / "key").chmod(0o600)
        spaces = ["--net", "--pid", "--ipc", "--uts", "--mount-proc", "--fork", "--kill-child"]
        environment = os.environ | {"SLURM_CONF": f"{home}/slurm.conf"}
        boot = subprocess.Popen(
            ["unshare", *spaces, "bash", "-ec", BOOT, "boot", *NODES], cwd=home, env=environment
        )
        try:
            until(lambda: (home / "booted").exists() or boot.poll(), "Slurm did not boot")
            assert boot.poll() is None, "Slurm did not boot"
            cluster = Cluster(descendants(boot.pid)[0], home)
            until(
                lambda: cluster.ask("sinfo", "-hN", "-pall", "-o%t").split() == ["idle"] * 2,
                "no idle nodes",
            )
            yield cluster
        finally:
            boot.kill()
            boot.wait()
