"""The answer of a search for flags."""

from dataclasses import dataclass
from typing import Any

from hlosim.scenarios.compilers.spelling import shell_line
from hlosim.scenarios.studies.sweeps import Sweep


@dataclass(frozen=True, repr=False)
class Tuning(Sweep):
    """A sweep over the flags that a search tried. Point 0 has only the user's own."""

    labels: list[str]
    """For each point, its changes to the user's flags, in a few words."""
    failure_labels: list[str]
    chosen: int | None
    environment: dict[str, str]
    """The variables under which a job is compiled as the recommended point was."""
    trusted: int | None
    """The best point without a distrusted flag, if the recommended one has such a flag."""
    trusted_environment: dict[str, str]
    skipped: dict[str, str]
    """The knobs that were not searched, each with the reason."""
    most_compiles: int

    @property
    def recommended(self) -> int | None:
        """The best point, with its useless flags removed. None if no point fits."""
        return self.chosen

    @property
    def is_within_error(self) -> bool:
        """Whether the recommended point saves time, but too little to rely on."""
        found = self.judgement(self.chosen or 0)
        return found.speedup > 1 and found.verdict == "unsure"

    @property
    def compiles(self) -> int:
        return len(self.points) + len(self.failures)

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim tune --json` prints."""
        content = super().to_dict()
        for point, label in zip(content["points"], self.labels, strict=True):
            point["label"] = label
        return content | {
            "environment": self.environment,
            "within_error": self.is_within_error,
            "trusted": self.trusted,
            "trusted_environment": self.trusted_environment,
            "skipped": self.skipped,
            "compiles": self.compiles,
        }

    def __repr__(self) -> str:
        line = shell_line(self.environment) or "no point fits"
        return f"<Tuning of {self.name} in {self.compiles} compiles: {line}>"
