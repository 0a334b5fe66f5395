"""How flags are written: for one version of JAX, and as variables to paste into a shell."""

import re
import shlex
from collections.abc import Mapping

from hlosim.hlo.ir import ChipKind
from hlosim.hlo.support.errors import SettingError
from hlosim.schedules.flags import FlagValue, flag_text, level_of
from hlosim.schedules.gpu.flags import OPTIMIZATION_LEVEL, PIPELINED, PIPELINING_MODE
from hlosim.schedules.scheduling import BACKENDS

# From this JAX on, compiler options take only the new names. XLA_FLAGS takes the old ones too.
_RENAMED_IN = (0, 11, 1)
_RENAMED = {PIPELINED[kind]: PIPELINING_MODE[kind] for kind in PIPELINED}
JAX_OPTIONS = (
    OPTIMIZATION_LEVEL,
    "memory_fitting_level",
    "exec_time_optimization_effort",
    "memory_fitting_effort",
)
"""XLA_FLAGS does not take these. A job sets them in variables such as JAX_OPTIMIZATION_LEVEL."""


def release_of(jax_version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", jax_version)[:3]))


def spelled(flags: Mapping[str, FlagValue], jax_version: str | None) -> dict[str, FlagValue]:
    """Write the catalogue's flags as this version of JAX names them.

    If the version is unknown they stay as they are, which XLA_FLAGS accepts in every version.
    """
    if release_of(jax_version or "") < _RENAMED_IN:
        return dict(flags)
    return {
        _RENAMED.get(name, name): ("on" if value else "off") if name in _RENAMED else value
        for name, value in flags.items()
    }


def environment(flags: Mapping[str, FlagValue], kind: ChipKind) -> dict[str, str]:
    """Give the environment variables under which a job is compiled with these flags."""
    variable = BACKENDS[kind].flags_variable
    words = [
        _word(name, value, variable) for name, value in flags.items() if name not in JAX_OPTIONS
    ]
    options = {
        f"JAX_{name.upper()}": level_of(name, value)
        if name.endswith("_level")
        else flag_text(value)
        for name, value in flags.items()
        if name in JAX_OPTIONS
    }
    return {variable: " ".join(words), **options}


def shell_line(variables: Mapping[str, str]) -> str:
    """Write variables as the assignments that go before a command, or after `export`."""
    return " ".join(f"{name}={shlex.quote(text)}" for name, text in variables.items())


def quoted(text: str) -> str:
    """Put a value between quotes, as XLA's own parser of XLA_FLAGS reads them."""
    escaped = re.sub(r'["\\]', r"\\\g<0>", text)
    return f'"{escaped}"'


def needs_quotes(text: str) -> bool:
    return bool(re.search(r"""[\s'"]""", text))


def _word(name: str, value: FlagValue, variable: str) -> str:
    text = flag_text(value)
    if not needs_quotes(text):
        return f"--{name}={text}"
    if variable == "LIBTPU_INIT_ARGS":
        raise SettingError(
            f"the value of the flag `{name}` has a space or a quote, which LIBTPU_INIT_ARGS "
            "cannot hold. Give one without."
        )
    return f"--{name}={quoted(text)}"
