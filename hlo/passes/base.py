"""What every pass is: a frozen record of its options, with one `apply`."""

from abc import abstractmethod
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from hlosim.hlo.ir import Module
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.groups import Grid


class Pass(BaseModel):
    """The command line, scenarios, sweeps and `hlosim list` all read this one definition."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    name: ClassVar[str]
    threshold_option: ClassVar[str | None] = None
    """The option that a sweep can set to `auto`."""
    replaces: ClassVar[str | None] = None
    """The compiler's own step that would otherwise redo or undo it."""

    @abstractmethod
    def apply(self, module: Module) -> bool:
        """Edit the module, remove what that made dead, and say whether anything changed."""

    def turning_points(self, module: Module) -> list[int]:
        """List 0, and the values of its `threshold_option` at which the result changes."""
        return [0]

    @property
    def text(self) -> str:
        """As `--pass` takes it."""
        options = (
            f"{key}={value}" for key, value in self.model_dump(exclude_defaults=True).items()
        )
        return f"{self.name}:{','.join(options)}".removesuffix(":")

    def note(self, module: Module, text: str) -> None:
        """Tell the user what was assumed or left alone."""
        if (line := f"{self.name}: {text}") not in module.notes:
            module.notes.append(line)

    def note_no_change(self, module: Module) -> None:
        if len(self.turning_points(module)) > 1:
            return  # another value would, and a sweep has such a point on purpose
        text = "found nothing to change."
        if module.is_scheduled:
            text += " The backend has rewritten this module: try a dump from before it."
        self.note(module, text)

    def note_refusals(self, module: Module, reasons: dict[str, str]) -> None:
        """Write one note for each distinct reason, given the reason for each instruction's name."""
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in reasons.items():
            names_by_reason.setdefault(reason, []).append(name)
        for reason, (first, *others) in names_by_reason.items():
            more = f" (and {len(others)} more like it)" if others else ""
            self.note(module, f"left `{first}`{more} alone, because {reason}.")


def slice_grid(module: Module) -> Grid | None:
    """Return the devices that the module's own groups can name, if their count is known."""
    grid = count_devices(module).known_grid
    return grid.one_slice if grid else None
