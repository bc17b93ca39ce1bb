"""Sample Factory's own EnvPool example, printing `frames N` after every training iteration."""

from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.train import make_runner
from sf_examples.envpool.atari import train_envpool_atari as example


class PrintFrames(AlgoObserver):
    def on_training_step(self, runner: Runner, iteration: int) -> None:
        steps = iteration * runner.cfg.batch_size * runner.cfg.num_batches_per_epoch
        # In one write and on a line of its own, since the workers log to the same pipe.
        print(f"\nframes {steps * runner.cfg.env_frameskip}\n", end="", flush=True)


if __name__ == "__main__":
    example.register_atari_components()
    _, runner = make_runner(example.parse_atari_args())
    runner.register_observer(PrintFrames())
    runner.init()
    runner.run()
