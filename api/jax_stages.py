"""Reads the module of a `jax.stages.Lowered` or `Compiled`, without importing jax."""

import sys
from typing import Any, Protocol

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.text.files import parse_text


class JaxStage(Protocol):
    """A `jax.stages.Lowered` or `jax.stages.Compiled`."""

    def as_text(self) -> str | None: ...


def is_jax_stage(source: object) -> bool:
    stages = sys.modules.get("jax.stages")  # whoever has one has imported it
    return stages is not None and isinstance(source, stages.Lowered | stages.Compiled)


def module_of_stage(stage: Any) -> Module:
    is_lowered = isinstance(stage, sys.modules["jax.stages"].Lowered)
    if not (text := stage.as_text(debug_info=True) if is_lowered else stage.as_text()):
        raise SettingError("JAX has no text for this executable. Give its `Lowered` instead.")
    return parse_text(text)
