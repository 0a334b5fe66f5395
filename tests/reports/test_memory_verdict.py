"""A step that is a little too large is not ruled out more firmly than its range allows."""

import pytest

import hlosim
from hlosim.reports.summaries.summary import memory_verdict


@pytest.mark.parametrize(("gib", "is_in_doubt"), [(9, True), (30, False)])
def test_not_fitting_is_in_doubt_while_the_range_reaches_the_capacity(gib, is_in_doubt):
    module = hlosim.parse(
        f"x = u8[{gib << 29}] parameter(0)\ny = u8[{gib << 29}] reverse(x), dimensions={{0}}"
    )
    result = hlosim.run(module, "h100:1x1", settings={"hardware.chip.memory": "8 GiB"})
    assert result.fit == "does not fit"
    assert ("unless the peak is too high" in memory_verdict(result)) == is_in_doubt
