"""What the tests of plans share."""

import pytest

from hlosim.scenarios.studies.planning import planner


@pytest.fixture
def no_sensitivities(tmp_path, monkeypatch):
    """Plan in an empty folder, without the eight further simulations for each hardware."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(planner, "bandwidth_sensitivities", lambda *_: [])
