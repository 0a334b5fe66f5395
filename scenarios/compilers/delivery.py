"""How flags reach the compiler, from `--flag` and from the user's environment."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.reading import read_bytes
from hlosim.scenarios.compilers.records import FILES, Delivery, Platform
from hlosim.scenarios.compilers.spelling import JAX_OPTIONS, needs_quotes, quoted
from hlosim.scenarios.settings import values
from hlosim.scenarios.settings.values import FILE_FLAGS
from hlosim.schedules.flags import LEVELS, FlagValue, flag_text, flags_text, level_of

FlagValues = Mapping[str, FlagValue]

_WRITTEN_FLAG = re.compile(r"""(?<!\S)--?([\w-]+)(=?)("(?:[^"\\]|\\.)*"|'[^']*'|\S*)""")
_JAX = "the JAX_* variables"
_WITHOUT_EFFECT = ("xla_dump_", "xla_cpu_", "xla_force_host_platform_")


@dataclass(frozen=True)
class LocalInputs:
    """What a compile takes from the user's machine, read there so that any worker can run it."""

    variables: dict[str, dict[str, FlagValue]] = field(default_factory=dict)
    """The flags in each of the environment's variables that has some."""
    files: dict[str, dict[str, bytes]] = field(default_factory=dict)
    """For each path that a flag names, the file or the folder's files, by relative path."""

    @classmethod
    def read(cls, flags: FlagValues) -> "LocalInputs":
        variables = environment_flags()
        named = variables.get("XLA_FLAGS", {}) | dict(flags)
        paths = (str(named[name]) for name in FILE_FLAGS if named.get(name))
        return cls(variables, {path: _contents(Path(path).expanduser()) for path in paths})

    @property
    def file_flags(self) -> dict[str, FlagValue]:
        return {k: v for k, v in self.variables.get("XLA_FLAGS", {}).items() if k in FILE_FLAGS}

    def homes(self, platform: Platform) -> dict[str, str]:
        """Say in which variable each flag stands that this platform's compiler would read."""
        return {
            name: home
            for home, flags in self.variables.items()
            for name in flags
            if _is_read(home, platform)
        }

    def flags(self, platform: Platform) -> dict[str, FlagValue]:
        return {name: self.variables[home][name] for name, home in self.homes(platform).items()}

    def notes(self, platform: Platform) -> list[str]:
        return [
            f"These flags from {name} in the environment apply, unless --flag gives others: "
            f"{flags_text(flags)}."
            if _is_read(name, platform)
            else f"{name} is set, but only the TPU compiler reads it."
            for name, flags in self.variables.items()
        ]

    def unread_notes(self) -> list[Assumption]:
        return [
            Assumption(
                "environment flags",
                f"The estimate does not read {name} from the environment ({flags_text(flags)}). "
                "Give flags with --flag, or use --compiler xla.",
            )
            for name, flags in self.variables.items()
        ]


def environment_flags() -> dict[str, dict[str, FlagValue]]:
    """Read the flags that would steer a real job in this environment, by where they stand."""
    found = {name: _parsed(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")}
    found[_JAX] = {
        name: text for name in JAX_OPTIONS if (text := os.environ.get(f"JAX_{name.upper()}"))
    }
    return {name: flags for name, flags in found.items() if flags}


def typed_flags(given: Mapping[str, object]) -> dict[str, FlagValue]:
    """Read flags as users type them: with or without `--`, and with `1e9` for a whole number."""
    try:
        return TypeAdapter(dict[values.FlagName, values.Flag]).validate_python(given)
    except ValidationError as error:
        name = error.errors()[0]["loc"][0]
        raise SettingError(
            f"cannot read the flag `{name}`. Write one such as xla_gpu_enable_triton_gemm=false."
        ) from None


def deliver(
    flags: FlagValues,
    platform: Platform,
    files: Mapping[str, Mapping[str, bytes]],
    homes: Mapping[str, str] | None = None,
) -> Delivery:
    """Route each flag. Those in `homes` came from a variable, and stay in it.

    GPU flags go in XLA_FLAGS, as a job sets them: some work nowhere else, and as options, some
    that a job would die of are ignored.
    """
    homes, delivery, words = homes or {}, Delivery(), dict[str, list[str]]()
    for name, value in sorted(flags.items()):
        if name in FILE_FLAGS and value:
            value = _attach(name, files.get(str(value)), str(value), delivery)
        if name in JAX_OPTIONS:
            delivery.options[name] = _effort(name, value)
        elif platform == "tpu" and name.startswith("xla_") and name not in homes:
            delivery.options[name] = value
        else:
            home = homes.get(name, "LIBTPU_INIT_ARGS" if platform == "tpu" else "XLA_FLAGS")
            words.setdefault(home, []).append(f"--{name}={_written(value)}")
    delivery.variables.update({home: " ".join(found) for home, found in words.items()})
    return delivery


def _is_read(variable: str, platform: Platform) -> bool:
    return platform == "tpu" or variable != "LIBTPU_INIT_ARGS"


def _parsed(variable: str) -> dict[str, FlagValue]:
    text = os.environ.get(variable, "").strip()
    if text and not text.startswith("-") and Path(text).is_file():  # XLA takes a file of flags too
        text = read_bytes(Path(text)).decode(errors="replace")
    typed = TypeAdapter[FlagValue](values.Flag).validate_python
    return {
        name: typed(_unquoted(value)) if equals else True
        for name, equals, value in _WRITTEN_FLAG.findall(text)
        if not name.startswith(_WITHOUT_EFFECT)
    }


def _unquoted(text: str) -> str:
    if text.startswith('"'):  # only between double quotes does XLA read a backslash as an escape
        return re.sub(r"\\(.)", r"\1", text[1:].removesuffix('"'))
    return text.strip("'")


def _contents(path: Path) -> dict[str, bytes]:
    if path.is_dir():
        profiles = sorted([*path.glob("*.pb"), *path.glob("*.pbtxt")])
        return {f"folder/{each.name}": read_bytes(each) for each in profiles}
    return {f"file{path.suffix}": read_bytes(path)} if path.is_file() else {}


def _attach(name: str, contents: Mapping[str, bytes] | None, path: str, delivery: Delivery) -> str:
    """Add a flag's files to the delivery, and return the value that will name them."""
    if not contents:
        raise SettingError(
            f"the flag `{name}` names `{path}`, where there is nothing to read. XLA would go on "
            "without it. Correct the path."
        )
    is_read = all(each.endswith((".pb", ".pbtxt")) for each in contents)
    if "pgle" in name and not is_read:
        raise SettingError(f"XLA would ignore the profile `{path}`. Name it *.pbtxt or *.pb.")
    delivery.files.update({f"{name}/{each}": content for each, content in contents.items()})
    return f"{FILES}/{name}/{next(iter(contents)).partition('/')[0]}"


def _effort(name: str, value: FlagValue) -> float:
    if name.endswith("_level"):
        return LEVELS[level_of(name, value)]
    try:
        return float(flag_text(value))
    except ValueError:
        raise SettingError(f"the flag `{name}` needs a number, not `{value}`.") from None


def _written(value: FlagValue) -> str:
    text = flag_text(value)
    return quoted(text) if FILES in text or needs_quotes(text) else text
