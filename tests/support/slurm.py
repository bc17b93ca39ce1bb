"""A real Slurm on the test hosts, with its controller on `head`."""

from tests.support import hosts
from tests.support.runs import wait_for

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SchedulerParameters=bf_interval=1,sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName=head,left,right CPUs=4 RealMemory=8000 State=UNKNOWN
PartitionName=learning Nodes=head Default=YES GraceTime=60
PartitionName=urgent Nodes=head PriorityTier=9
PartitionName=acting Nodes=left,right
"""


def start(site):
    """Afterwards Slurm's commands work on every host."""
    hosts.require("munged", "slurmctld", "slurmd", "sbatch")
    folder, head = site.folder, site.head
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    for host in site.hosts:
        host.prefix.append(f"SLURM_CONF={folder}/slurm.conf")
    head.shell("umask 77 && head -c 128 /dev/urandom > munge.key && mkdir state")
    files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    head.serve("munged", "-F", "-f", *(f"--{k}={folder}/munge.{v}" for k, v in files.items()))
    wait_for((folder / "munge.sock").exists)
    head.serve("slurmctld", "-D")
    for host in site.hosts:
        host.serve("slurmd", "-D")
    wait_for(lambda: head.shell("sinfo -hN -o %T", check=False).split() == ["idle"] * 4)
    head.count_all_as_daemons()  # the controller has a helper


def nudge(site):
    """Only backfill starts a heterogeneous job, and it sleeps until something changes."""
    site.head.shell("scontrol update PartitionName=acting State=UP; sleep 0.5")


def is_queue_empty(site):
    return not site.head.shell("squeue -h")
