# Every host needs a login without a password, and the same version of Volley.
interface: eth0 # the only one that the run listens on
command: volley
ssh:
  setup:
    - source ~/volley/.venv/bin/activate

learner:
  hosts: [gpu-1] # the run directory is there. Leave this out to learn on this machine
  accelerator: gpu
actor:
  hosts: [cpu-1, cpu-2]
  count: 4
  env:
    SDL_AUDIODRIVER: dummy
tensorboard: {} # beside the learner
