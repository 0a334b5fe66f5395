"""Where `hlosim calibrate` writes its hardware file."""

import os
from pathlib import Path

from hlosim.reports.folders import OutFolder
from hlosim.reports.summaries.calibration import hardware_text
from hlosim.sim.calibration import Calibrated


def hardware_file(out: Path) -> Path:
    """Name the file that a calibration goes in: `out`, or one inside it if it is a folder."""
    is_folder = not out.suffix or os.path.isdir(out)  # noqa: PTH112 (a long name must not raise)
    return out / "hardware.yaml" if is_folder else out


def write_hardware(fitted: Calibrated, out: Path) -> list[Path]:
    file = hardware_file(out)
    text = hardware_text(fitted, file)
    OutFolder(file.parent, fitted.inputs, file.name).write({file.name: text.encode()})
    return [file]
