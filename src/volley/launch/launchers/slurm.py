"""`--launcher=slurm`."""

import dataclasses
import math
from collections.abc import Sequence

from volley.common import files, keys, run_files
from volley.common.errors import InputError
from volley.launch.config.cluster import Cluster, Group
from volley.launch.launchers import sbatch
from volley.launch.launchers.plan import Plan
from volley.launch.launchers.role_command import role_command
from volley.launch.roles.role import CHIEF, Role
from volley.launch.rundir import plugin_copies
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.system.display import say

_DEFAULT_CPUS = {"learner": 2, "actor": 2, "evaluator": 1, "tensorboard": 0}
_DEFAULT_MEMORY_GIB = 2.0  # of a role that names none, beside one that does
_INFERENCE_WORKER = Group(cpus=1)
# Each start of the job makes a key, which no file holds. The set-up may have left `set -x`, which
# would log an assignment but shows no `read`, or `set -a`, which exports every variable.
_MAKE_KEY = """\
read -r volley_key < <(od -An -v -N32 -tx1 /dev/urandom | tr -d ' \\n'; echo)
export -n volley_key"""
_GIVE_KEY = '<<<"$volley_key"'  # srun passes its standard input on
# Restarts a role until the script ends. Status 2 is a refusal, which another try would not mend.
# This is bash and not a ProcessManager, because Volley may be in a container that has no srun.
_RESPAWN = f"""\
respawn() {{
    trap 'kill $(jobs -p) 2>/dev/null; exit' TERM
    while true; do
        "$@" {_GIVE_KEY} &
        wait $!
        case $? in 0 | 2) return ;; esac
        sleep 2
    done
}}
trap 'kill $(jobs -p) 2>/dev/null' EXIT"""
# These variables describe the learners' nodes, and srun would add them to any step's request.
# Without --export, a site that exports nothing to jobs would keep the set-up from the steps.
_STEP = """\
step() {
    unset SLURM_MEM_PER_{CPU,GPU,NODE} SLURM_{CPUS,TRES}_PER_TASK
    exec srun --nodes=1 --ntasks=1 --overlap --cpu-bind=none --export=ALL "$@"
}"""


def launch(plan: Plan) -> None:
    plan = plan.on(_checked_for_slurm(plan.cluster))
    text = _script(plan)
    if plan.is_dry_run:
        say(text)
        return
    directory = RunDirectory(plan.directory)
    stored = directory.stored_config()
    if not stored and (directory.path / run_files.SLURM_SCRIPT).exists():
        raise InputError(
            f"{directory.path} holds {run_files.SLURM_SCRIPT} but no run. A run would overwrite it"
        )
    sbatch.check(text)
    sbatch.check_not_queued(directory.path)
    with directory.locked(stored):
        directory.write_config(dataclasses.asdict(plan.config), plan.launch_spec.plugins)
        plugin_copies.use(directory.path)
        with files.replacing(directory.path / run_files.SLURM_SCRIPT) as file:
            file.write(text.encode())
    sbatch.submit(text, directory.path)


def _checked_for_slurm(cluster: Cluster) -> Cluster:
    nodes, learners = cluster.slurm.nodes, cluster.learner.size
    for kind, group in cluster.groups.items():
        if group.hosts:
            raise InputError(
                f"Slurm chooses the nodes, so leave {kind}.hosts out. slurm.options may give "
                "--nodelist or --constraint"
            )
        if group.device == "tpu":
            raise InputError("--launcher=slurm knows GPUs, but no TPUs")
        cluster = cluster.with_group(kind, cpus=group.cpus or _DEFAULT_CPUS[kind] or None)
    if nodes == 1 and learners > 1 and cluster.learner.accelerator:
        raise InputError("on one node, use one learner with learner.accelerator_count GPUs")
    if nodes == 1:
        return dataclasses.replace(cluster, address="127.0.0.1", interface=None)
    if not learners < nodes <= learners + cluster.actor.size:
        raise InputError(
            f"each learner takes a node and the actors share the rest, so slurm.nodes must be 1, "
            f"or from {learners + 1} to {learners + cluster.actor.size}, not {nodes}"
        )
    return cluster


def _components(plan: Plan) -> list[sbatch.Nodes]:
    cluster, settings = plan.cluster, plan.cluster.slurm
    inference = [_INFERENCE_WORKER] * plan.inference_workers
    if settings.nodes == 1:
        groups = [cluster.groups[role.kind] for role in plan.roles]
        return [_nodes(1, [*groups, *inference], settings.partition)]
    groups = [group for kind, group in cluster.groups.items() if kind != "actor"]
    learners = _nodes(cluster.learner.size, [*groups, *inference], settings.partition)
    actor, actor_nodes = cluster.actor, settings.nodes - cluster.learner.size
    if learners.memory_gib and not actor.memory_gib:  # or sbatch repeats the learners'
        actor = dataclasses.replace(actor, memory_gib=_DEFAULT_MEMORY_GIB)
    actors = [actor] * math.ceil(actor.size / actor_nodes)
    return [learners, _nodes(actor_nodes, actors, settings.actor_partition or settings.partition)]


def _nodes(count: int, groups: Sequence[Group], partition: str | None) -> sbatch.Nodes:
    """`groups` has an entry for each role of a node."""
    memory_gib = sum(group.memory_gib or _DEFAULT_MEMORY_GIB for group in groups)
    # The roles of a node share its GPUs.
    accelerated = next((group for group in groups if group.accelerator), groups[0])
    return sbatch.Nodes(
        count,
        cpus=sum(group.cpus or 0 for group in groups),
        memory_gib=memory_gib if any(group.memory_gib for group in groups) else None,
        accelerator=accelerated.accelerator,
        gpus=accelerated.accelerator_count,
        partition=partition,
    )


def _script(plan: Plan) -> str:
    cluster = plan.cluster
    # The chief finds the plug-ins in the run directory.
    chief_spec = dataclasses.replace(plan.launch_spec, plugins={}, key_file=keys.STANDARD_INPUT)

    def command(role: Role) -> str:
        words = sbatch.wrapped(cluster.slurm, role_command(cluster, role.kind, role.index, None))
        launch_spec = "$settings" if role == CHIEF else "$cluster"
        return f'{words} --launch_spec="{launch_spec}" --address="$address"'

    lines = [
        f"cluster={chief_spec.for_others().to_text()}",
        f"settings={chief_spec.to_text()}",
        f"address={_address(cluster)}",
        _MAKE_KEY,
        _RESPAWN,
        *([_STEP] if cluster.slurm.nodes > 1 else []),
        *(f"respawn {_step(cluster, role)}{command(role)} &" for role in plan.roles[1:]),
    ]
    own_flags = [f"--output={run_files.SLURM_LOG}"]
    # The chief runs without srun, which would answer SIGTERM by killing it before it has saved.
    main = f"{command(CHIEF)} {_GIVE_KEY}"
    return sbatch.script(
        cluster.slurm, plan.directory.name, _components(plan), own_flags, lines, main
    )


def _address(cluster: Cluster) -> str:
    if cluster.address:
        return cluster.address
    if cluster.interface:
        first_address = "awk -F'[ /]+' '{print $4; exit}'"
        return f"$(ip -4 -o address show dev {cluster.interface} | {first_address})"
    return "$(hostname)"


def _step(cluster: Cluster, role: Role) -> str:
    """Gives what takes a role to its node, or nothing if that is the chief's."""
    if cluster.slurm.nodes == 1 or role.kind not in ("learner", "actor"):
        return ""
    nodes = cluster.learner.size if role.is_learner else cluster.slurm.nodes - cluster.learner.size
    return f"step --het-group={0 if role.is_learner else 1} --relative={role.index % nodes} "
