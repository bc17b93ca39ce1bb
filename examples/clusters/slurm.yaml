slurm:
  nodes: 3 # one for the learner, and two for the actors. With 1, all roles share a node
  account: my-lab
  partition: gpu
  actor_partition: cpu
  qos: normal
  time: "12:00:00" # ahead of it, the job saves and requeues itself
  setup:
    - module load cuda/12.2
  # To run in a container:
  # wrapper: apptainer exec --nv volley.sif
# command: volley
interface: ib0 # the only one that the run listens on

learner:
  cpus: 4
  memory_gib: 16
  accelerator: gpu # or a type of this cluster's, such as a100
actor:
  count: 4
  cpus: 4
  memory_gib: 2
