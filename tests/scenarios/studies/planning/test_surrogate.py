"""What a plan expects of the points that it has not simulated."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from hlosim.scenarios.studies.planning.surrogate import Experience, Prospect


def point(*traits):
    forecast = SimpleNamespace(likely=10)
    return SimpleNamespace(
        spec=True, traits=list(traits), forecast=forecast, least_bytes=1000, working_bytes=100
    )


def ran(candidate, seconds, peak):
    return candidate, SimpleNamespace(step_seconds=seconds, peak_memory_bytes=peak)


def test_with_no_experience_the_forecast_stands():
    (prospect,) = Experience([]).prospects([point(0, 0)])
    assert (prospect.seconds, prospect.working_bytes) == (10, 100)
    assert prospect.chance_within(1100) == 0.5
    assert prospect.chance_within(1000) == 0


def test_an_error_carries_over_the_more_as_points_are_alike():
    experience = Experience([ran(point(0, 0, 0), seconds=12, peak=1200)])
    same, near, far = experience.prospects([point(0, 0, 0), point(0, 0, 1), point(1, 1, 1)])
    assert (same.seconds, same.working_bytes) == pytest.approx((12, 200), 0.01)
    assert same.seconds > near.seconds > far.seconds > 10
    assert same.doubt < near.doubt < far.doubt < 1


def test_errors_that_two_traits_cause_apart_are_expected_together():
    known = [((0, 0), 10), ((1, 0), 11), ((0, 1), 12)]
    experience = Experience([ran(point(*traits), seconds, 1100) for traits, seconds in known])
    (both,) = experience.prospects([point(1, 1)])
    assert both.seconds == pytest.approx(10 * 1.1 * 1.2, 0.05)


@pytest.mark.parametrize(("seconds_to_beat", "limit"), [(10, 1100), (9.5, 1200), (12, 1080)])
def test_the_expected_gain_is_the_mean_over_random_outcomes(seconds_to_beat, limit):
    draws = np.random.default_rng(0).standard_normal((2, 200_000))
    seconds, peaks = 10 * np.exp(0.1 * draws[0]), 1000 + 100 * np.exp(0.35 * draws[1])
    gains = np.maximum(math.log(seconds_to_beat) - np.log(seconds), 0) * (peaks <= limit)
    prospect = Prospect(point(), seconds=10, working_bytes=100, doubt=1)
    assert prospect.expected_gain(seconds_to_beat, limit) == pytest.approx(gains.mean(), 0.02)
