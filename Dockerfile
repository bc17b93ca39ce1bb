# Volley for Vertex AI, or any other host of containers. EXTRAS= leaves the CUDA libraries out,
# and PYTHON=3.11 gives the Reverb stack.
#   docker build --platform=linux/amd64 --tag=volley .
ARG PYTHON=3.13
FROM python:${PYTHON}-slim-bookworm

ARG EXTRAS=gpu

COPY constraints.txt pyproject.toml README.md LICENSE /opt/volley/
COPY src /opt/volley/src
# A job may be given a dataset, a MuJoCo environment or a tracker.
RUN pip install --no-cache-dir -c /opt/volley/constraints.txt \
    "/opt/volley[data,mlflow,mujoco,wandb${EXTRAS:+,$EXTRAS}]" \
    && python -c "import tensorflow, ale_py, pyarrow"

# Where the service mounts the GPU's driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PYTHONUNBUFFERED=1

WORKDIR /runs
ENTRYPOINT ["volley"]
CMD ["--help"]
