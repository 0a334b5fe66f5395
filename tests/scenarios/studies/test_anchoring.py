"""`hlosim calibrate SCENARIO --measured TIME`."""

import json

import pytest
from pytest import approx

import hlosim
from hlosim.hlo.support.errors import SettingError
from support import BUNDLED, module_of

SIZES = {"layers": 2, "d_model": 1024, "d_ffn": 4096, "heads": 8, "vocab": 4096, "sequence": 1024}


def scenario(hardware, **changes):
    transformer = SIZES | {"batch": 8, "mesh": {"fsdp": 4}} | changes
    return {"workload": {"transformer": transformer}, "hardware": hardware}


def width(result):
    low, high = result.step_seconds_range
    return high / low


@pytest.mark.parametrize(("hardware", "scale"), [("h100:1x4", 1.3), ("v5e:2x2", 0.8)])
def test_other_jobs_are_scaled_like_the_timed_one_and_get_a_narrower_range(
    hardware, scale, tmp_path
):
    timed, other = scenario(hardware), scenario(hardware, batch=32)
    seconds = scale * hlosim.run(timed).step_seconds
    (file,) = hlosim.report(hlosim.calibrate(timed, measured=seconds), tmp_path)
    assert hlosim.run(timed, hardware=file).step_seconds == approx(seconds, 0.003)
    stock, fitted = hlosim.run(other), hlosim.run(other, hardware=file)
    assert fitted.step_seconds == approx(scale * stock.step_seconds, 0.02)
    assert fitted.mfu == approx(stock.mfu / scale, 0.02)
    assert width(fitted) < width(stock)


def test_a_dump_s_own_cycles_are_scaled_too(tmp_path):
    dump = BUNDLED / "regather16_v6e.0.hlo.gz"
    seconds = 1.2 * hlosim.run(dump, hardware="v6e:4x4").step_seconds
    fitted = hlosim.calibrate(dump, "v6e:4x4", measured=seconds)
    assert fitted.figures["calibration.time_scale"] == approx(1.2, 0.01)


@pytest.mark.parametrize("hardware", ["h100:1x4", "v5e:2x2,slices=2"])
def test_the_printed_option_gives_the_cluster_that_was_timed(cli, tmp_path, hardware):
    path = tmp_path / "job.yaml"
    path.write_text(json.dumps(scenario(hardware, mesh=None)))
    seconds = 1.2 * hlosim.run(path).step_seconds
    done = cli("calibrate", path, f"--measured={seconds}s", "--out", tmp_path / "mine.yaml")
    printed = done.out.split("--hardware ")[-1].strip()
    assert hlosim.run(path, hardware=printed).step_seconds == approx(seconds, 0.003)


def test_the_file_keeps_the_scenario_s_changes_and_can_be_fitted_again(cli, tmp_path):
    path, first, second = (tmp_path / f"{name}.yaml" for name in ("job", "first", "second"))
    path.write_text(json.dumps(scenario({"extends": "h100", "interconnect": {"efficiency": 0.2}})))
    times = [scale * hlosim.run(path).step_seconds for scale in (1.2, 1.5)]
    assert cli("calibrate", path, f"--measured={times[0]}s", "--out", first).status == 0
    again = cli("calibrate", path, "--hardware", first, f"--measured={times[1]} s", "--out", second)
    assert again.status == 0
    for file, seconds in zip((first, second), times, strict=True):
        assert hlosim.run(path, hardware=file).step_seconds == approx(seconds, 0.003)


@pytest.mark.parametrize(
    ("measured", "message"),
    [
        ("4.2", "needs a unit"),
        ("4 parsecs", "not a unit"),
        ("0 s", "above zero"),
        (float("nan"), "not a time"),
        ("1 us", "at the peak"),
        ("10 min", "too far from the predicted"),
    ],
)
def test_a_time_that_cannot_be_right_is_refused(measured, message):
    with pytest.raises(SettingError, match=message):
        hlosim.calibrate(scenario("h100"), measured=measured)


def test_a_kernel_with_no_cost_is_not_spread_over_the_step():
    body = 'ROOT k = f32[4096,4096] custom-call(f32[4096,4096] parameter(0)), custom_call_target="mine"'
    with pytest.raises(SettingError, match="`mine` could not be costed"):
        hlosim.calibrate(module_of(body), "h100", measured="1 ms")


def test_a_measured_time_goes_with_one_source():
    with pytest.raises(SettingError, match="one scenario"):
        hlosim.calibrate([scenario("h100")] * 2, measured="1 s")


def test_a_budget_is_said_to_be_unchecked():
    timed = scenario("h100:1x4") | {"budget": {"step_time": "1 us"}}
    fitted = hlosim.calibrate(timed, measured=hlosim.run(timed).step_seconds)
    assert any("The budget was not checked" in note for note in fitted.assumptions)
