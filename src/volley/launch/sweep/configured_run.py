"""A run of a sweep with its resolved settings, from before it has a folder."""

import dataclasses
from pathlib import Path

from volley.launch.config.configure import Setup
from volley.launch.rundir import plugin_copies, run_state
from volley.launch.rundir.stored_runs import StoredRun
from volley.launch.rundir.sweep_folder import PlannedRun


@dataclasses.dataclass(frozen=True)
class ConfiguredRun:
    planned: PlannedRun
    setup: Setup

    @property
    def path(self) -> Path:
        return self.setup.directory.path

    def as_stored(self) -> StoredRun:
        return StoredRun(self.path, self.planned.env, self.planned.seed, self.setup.config.flat())

    def is_finished(self) -> bool:
        """Judges by the settings in the file now, which may raise the budget."""
        setup = self.setup
        if setup.config.dataset.path and setup.config.frames > setup.before.frames:
            return False
        return bool(setup.stored) and run_state.state_of(self.as_stored()).name == "finished"

    def write_folder(self, sources: plugin_copies.Sources) -> None:
        """Stores its settings and plug-ins, so that it starts with no flags."""
        with self.setup.directory.locked(self.setup.stored):
            self.setup.directory.write_config(dataclasses.asdict(self.setup.config), sources)
