"""Finds the files that may hold the module in a dump directory or a profiler's directory."""

from pathlib import Path

# The files of a folder that `hlosim capture` wrote.
CAPTURE_RECORD = "capture.json"
SCHEDULED = "scheduled.hlo.gz"
BEFORE_CSE = "before-cse.hlo.gz"

# Of the files that XLA dumps for one program, the ones that can be simulated, best first.
_STAGES = (
    "*after_optimizations",
    "*after_spmd[-_]partition*",
    "*after_tpu-spmd-partition*",
    "*before_optimizations",
)
_FORMS = (".txt", ".hlo.pb", ".pb")
# The profiler writes DIR/plugins/profile/TIME/HOST.xplane.pb. The user may name any level.
_PROFILE_FOLDERS = ("", "*/", "profile/*/", "plugins/profile/*/", "*/plugins/profile/*/")


def dumped_modules(directory: Path) -> list[Path]:
    """List the dumps of the latest stage: as text, or else as protos."""
    if (directory / CAPTURE_RECORD).is_file():
        return [directory / SCHEDULED]
    found = (_files(directory, stage + form) for stage in _STAGES for form in _FORMS)
    return next(filter(None, found), [])


def profiles(directory: Path) -> list[Path]:
    """List the `xplane.pb` files by name, so that those of the latest trace come last."""
    found = (_files(directory, f"{folder}*.xplane.pb") for folder in _PROFILE_FOLDERS)
    return next(filter(None, found), [])


def _files(directory: Path, pattern: str) -> list[Path]:
    matches = (path for packing in ("", ".gz", ".xz") for path in directory.glob(pattern + packing))
    return sorted(filter(Path.is_file, matches))
