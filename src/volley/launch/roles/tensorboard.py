"""TensorBoard as a role."""

import time

from volley.common import run_files
from volley.common.errors import RunError
from volley.launch.roles.channel import Channel
from volley.launch.roles.job import Job

_HEARTBEAT_SECONDS = 0.2


def serve(job: Job, channel: Channel) -> None:
    from tensorboard import program

    assert job.tensorboard
    if not job.directory.is_dir():
        raise RunError(f"its host cannot see {job.directory}")
    host, port = job.tensorboard
    server = program.TensorBoard()
    # The fast loader is a further process, with a port of its own.
    server.configure(
        logdir=str(job.directory / run_files.TENSORBOARD), host=host, port=port, load_fast="false"
    )
    try:
        channel.say(f"TensorBoard is at {server.launch()}")
    except program.TensorBoardServerException as error:
        raise RunError(error.msg) from error
    channel.send(in_grace_period=False)
    while True:
        channel.heartbeat()
        time.sleep(_HEARTBEAT_SECONDS)
