"""Reads a command's flags, and the layers of settings that they stand for."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags

from volley.agents import AGENTS
from volley.common import files
from volley.common.errors import InputError, unknown
from volley.common.settings import parse_number
from volley.launch.config import config_files

Parsed = Mapping[str, Any]

RECIPE = {
    "agent=NAME": f"{', '.join(AGENTS)} or file.py:class; the default is ppo",
    "env=NAME": "a game (the default is pong), a Gymnasium id, or file.py:callable",
    "protocol=NAME": "sticky (the default) or classic",
    "preset=NAME": "fast (the default) or published",
    "config=FILE": "settings as YAML, or a run's config.json",
    "set=KEY=VALUE": "any setting, such as agent.epochs=4; may be repeated",
    "actors=N": "actor processes; the default follows the cores allowed",
}
RUN = {
    "frames=N": "the budget in emulator frames, such as 2M (the default) or 200k",
    "seed=N": "the default is 1",
    "run_dir=DIR": "the default is a new folder under runs/",
    "dataset=PATH": "learn from recorded games: a file, a folder, - or host:port",
    "init_from=RUN": "start from another run; also RUN:best, RUN:2M or a checkpoint's file",
    "init_parts=NAME": "all (the default), or torso for another agent or game",
    "stop_at_score=X": "stop once the last 20 games average this",
    "hooks=NAMES": "your own code to call during training, as file.py:class, with commas between",
    "tracker=NAME": "also send the run to wandb or mlflow",
}
# Most flags are settings of the same name.
_SETTINGS = [form.partition("=")[0] for form in (*RECIPE, *RUN, "launcher")]
_NOT_SETTINGS = ("config", "set", "run_dir")
# Checked here too, so that a slip is refused before the seconds that TensorFlow takes to import.
_NUMBERS: dict[str, tuple[type, float]] = {
    "frames": (int, 1),
    "seed": (int, 0),
    "actors": (int, 1),
    "episodes": (int, 1),
}


@dataclasses.dataclass(frozen=True)
class Command:
    name: str
    purpose: str
    flags: Mapping[str, str]  # from "name=VALUE", or "name" for a switch, to its help
    operand: str = ""  # one that ends in "..." may be repeated, and is then parsed as a list
    # Further flags that are numbers, each with its type and its least value.
    numbers: Mapping[str, tuple[type, float]] = dataclasses.field(default_factory=dict)

    def help(self) -> str:
        lines = [f"  --{form:<20} {text}" for form, text in self.flags.items()]
        usage = " ".join(filter(None, ["volley", self.name, self.operand, "[flags]"]))
        return "\n".join([f"usage: {usage}", "", self.purpose, "", *lines])

    def parse(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Gives every flag's value by name, and the operand as "operand"."""
        values = flags.FlagValues()
        for form, text in self.flags.items():
            name, takes_value, _ = form.partition("=")
            if takes_value:
                flags.DEFINE_multi_string(name, [], text, flag_values=values)
            else:
                flags.DEFINE_bool(name, False, text, flag_values=values)
        try:
            _, *operands = values(["volley", *arguments])
        except flags.UnrecognizedFlagError as error:
            raise unknown("flag", f"--{error.flagname}", [f"--{n}" for n in values]) from error
        except flags.Error as error:
            raise InputError(str(error)) from error
        parsed = {name: self._single(name, values[name].value) for name in values}
        return parsed | {"operand": self._operand(operands)}

    def _operand(self, operands: list[str]) -> str | list[str] | None:
        if self.operand.endswith("...") and operands:
            return operands
        if len(operands) != bool(self.operand):
            wanted = f"one {self.operand}" if self.operand else "only flags"
            raise InputError(f"volley {self.name} takes {wanted}, got {operands or 'none'}")
        return operands[0] if operands else None

    def _single(self, name: str, given: Any) -> Any:
        if isinstance(given, bool) or name == "set":
            return given
        if not given:
            return None
        value = given[-1]  # as in absl, a later flag overrides an earlier one
        if not value.strip():
            raise InputError(f"--{name} needs a value")
        if number := self.numbers.get(name) or _NUMBERS.get(name):
            return parse_number(f"--{name}", value, *number)
        return value


def layers(parsed: Parsed) -> list[dict[str, Any]]:
    """Gives the settings of `--config`, then those of the other flags."""
    names = [name for name in _SETTINGS if name not in _NOT_SETTINGS]
    given = {name: parsed[name] for name in names if parsed.get(name) is not None}
    for assignment in parsed["set"]:
        key, has_value, value = assignment.partition("=")
        if not has_value:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}")
        if key.strip() in given:
            raise InputError(f"{key.strip()} is given twice")
        given[key.strip()] = value
    from_file = parsed.get("config")
    return [config_files.read(files.typed_path(from_file)) if from_file else {}, given]
