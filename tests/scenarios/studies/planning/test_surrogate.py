"""What a plan expects of the points that it has not simulated."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from hlosim.scenarios.studies.planning.surrogate import ErrorModel, Prediction


def point(*features):
    forecast = SimpleNamespace(likely=10)
    return SimpleNamespace(
        spec=True, features=list(features), forecast=forecast, least_bytes=1000, working_bytes=100
    )


def ran(candidate, seconds, peak):
    return candidate, SimpleNamespace(step_seconds=seconds, peak_memory_bytes=peak)


def test_with_no_simulations_the_forecast_stands():
    (prediction,) = ErrorModel([]).predict([point(0, 0)])
    assert (prediction.seconds, prediction.working_bytes) == (10, 100)
    assert prediction.chance_within(1100) == 0.5
    assert prediction.chance_within(1000) == 0


def test_an_error_carries_over_the_more_as_points_are_alike():
    error_model = ErrorModel([ran(point(0, 0, 0), seconds=12, peak=1200)])
    same, near, far = error_model.predict([point(0, 0, 0), point(0, 0, 1), point(1, 1, 1)])
    assert (same.seconds, same.working_bytes) == pytest.approx((12, 200), 0.01)
    (prior,) = ErrorModel([]).predict([point(0, 0, 0)])
    assert same.seconds > near.seconds > far.seconds > 10
    assert same.time_stddev < near.time_stddev < far.time_stddev < prior.time_stddev


def test_the_errors_of_two_features_combine():
    known = [((0, 0), 10), ((1, 0), 11), ((0, 1), 12)]
    error_model = ErrorModel([ran(point(*features), seconds, 1100) for features, seconds in known])
    (both,) = error_model.predict([point(1, 1)])
    assert both.seconds == pytest.approx(10 * 1.1 * 1.2, 0.05)


@pytest.mark.parametrize(("seconds_to_beat", "limit"), [(10, 1100), (9.5, 1200), (12, 1080)])
def test_the_expected_gain_is_the_mean_over_random_outcomes(seconds_to_beat, limit):
    draws = np.random.default_rng(0).standard_normal((2, 200_000))
    seconds, peaks = 10 * np.exp(0.2 * draws[0]), 1000 + 100 * np.exp(0.3 * draws[1])
    gains = np.maximum(math.log(seconds_to_beat) - np.log(seconds), 0) * (peaks <= limit)
    prediction = Prediction(
        point(), seconds=10, working_bytes=100, time_stddev=0.2, memory_stddev=0.3
    )
    assert prediction.expected_gain(seconds_to_beat, limit) == pytest.approx(gains.mean(), 0.02)
