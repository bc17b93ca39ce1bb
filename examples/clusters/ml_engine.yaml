# A Cloud ML Engine job's file, which --launcher=vertex takes as its --cluster.
trainingInput:
  scaleTier: CUSTOM
  masterType: standard_gpu # the learner
  workerType: standard # the actors
  workerCount: 4
  parameterServerType: large_model # these have no counterpart, and Volley says so
  parameterServerCount: 1
  region: us-central1
  jobDir: gs://my-bucket/runs

# What such a file lacks.
vertex:
  project: my-project
  image: us-central1-docker.pkg.dev/my-project/volley/volley:0.3.0
