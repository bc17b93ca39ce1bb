"""The tables that an agent's experience calls for."""

from typing import NamedTuple

from volley.rl.core.agent import Agent, step_spec
from volley.rl.core.experience import Windows
from volley.rl.replay.windows import window_table
from volley.rl.tables.table_spec import TableSpec
from volley.rl.tables.unrolls import bare, unroll_table


class Tables(NamedTuple):
    """What each learner serves, as its shard."""

    queue: TableSpec
    replay: TableSpec | None

    @classmethod
    def of(cls, agent: Agent, shards: int = 1) -> "Tables":
        experience, spec = agent.config.experience, agent.spec
        step, state = step_spec(agent)
        if not isinstance(experience, Windows):
            return cls(unroll_table(experience, spec, step, state, shards), None)
        return cls(
            unroll_table(experience, spec, bare(step), (), shards),
            window_table(experience, spec, step, state, shards),
        )

    @property
    def served(self) -> list[TableSpec]:
        return [table for table in self if table]
