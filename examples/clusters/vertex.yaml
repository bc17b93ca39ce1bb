vertex:
  project: my-project
  region: us-central1
  job_dir: gs://my-bucket/runs # each run gets a new folder here, unless --run_dir names one
  image: us-central1-docker.pkg.dev/my-project/volley/volley:0.3.0 # from the Dockerfile
  timeout_hours: 24

learner:
  machine_type: n1-standard-8
  accelerator: NVIDIA_TESLA_T4
actor:
  machine_type: n1-standard-8
  count: 4
  per_host: 2 # so two machines
evaluator: {} # with no machine type, it runs beside the learner
