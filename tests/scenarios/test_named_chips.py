"""With no hardware named, the chip is the one that a dump or a profile shows, or is asked for."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.text.protos import decode_xplane
from support import DATA, FAULTS, SHARED, needs_data

MODULE, TRACE = FAULTS / "smooth.hlo", FAULTS / "with_op_line.trace.json"
HOPPER = {"device_vendor": "Nvidia", "compute_cap_major": 9, "compute_cap_minor": 0}


def recording(stats):
    """Write a profiler's folder: a JSON trace, and an xplane that describes the device."""
    space = decode_xplane(b"", "")
    plane = space.planes.add(name="/device:GPU:0")
    for key, (name, value) in enumerate(stats.items(), 1):
        plane.stat_metadata.add(key=key).value.name = name
        plane.stats.add(metadata_id=key, **{"text" if isinstance(value, str) else "signed": value})
    Path("profile").mkdir()
    Path("profile/host.xplane.pb").write_bytes(space.SerializeToString())
    shutil.copy(TRACE, "profile/host.trace.json")
    return "profile"


@pytest.mark.parametrize(
    ("stats", "preset"),
    [
        ({"device_type_string": "TPU v6 Lite"}, "v6e"),
        ({"device_type_string": "TPU v5 Lite"}, "v5e"),
        ({"device_type_string": "TPU v5"}, "v5p"),
        ({"device_type_string": "TPU7x"}, "7x"),
        ({"gpu_device_name": "NVIDIA GB200"}, "gb200"),
        ({"gpu_device_name": "NVIDIA A100-SXM4-40GB"}, "a100-40gb"),
        ({"gpu_device_name": "AMD Instinct MI300X"}, "mi300x"),
        (HOPPER | {"memory_size": 150_109_880_320}, "h200"),
    ],
)
def test_a_profile_names_the_chip(cli, stats, preset):
    profile = recording(stats)
    assert hlosim.run(MODULE, profile=profile).hardware.partition(":")[0] == preset
    assert hlosim.validate(MODULE, profile).result.hardware.partition(":")[0] == preset


def test_a_calibration_starts_from_the_profiles_chip(cli):
    assert hlosim.calibrate([MODULE, recording({"gpu_device_name": "NVIDIA H200"})]).base == "h200"


@pytest.mark.parametrize(
    "stats", [{"gpu_device_name": "NVIDIA H100 PCIe"}, HOPPER | {"memory_size": 96 * 2**30}]
)
def test_a_chip_with_no_preset_is_asked_for(cli, stats):
    profile = recording(stats)
    for line in (["run", MODULE, "--profile"], ["validate", MODULE], ["calibrate", MODULE]):
        outcome = cli(*line, profile)
        assert (outcome.status, "--hardware" in outcome.err) == (2, True)
    assert cli("validate", MODULE, profile, "--hardware", "h100").status == 0


def test_the_users_hardware_holds_with_a_warning(cli):
    found = hlosim.validate(MODULE, recording({"gpu_device_name": "NVIDIA H200"}), "b200")
    assert found.result.hardware.startswith("b200")
    assert any("WARNING" in note and "--hardware h200" in note for note in found.assumptions)


def test_logs_of_two_chips_are_not_fitted_as_one(cli):
    log = FAULTS / "group_a_host.log"
    Path("other.log").write_text(log.read_text().replace("H100 80GB HBM3", "H200"))
    assert "several chips" in cli("calibrate", log, "other.log").err


def test_a_gpu_dump_has_its_device_beside_it(cli):
    dump = shutil.copy(MODULE, "module_0007.jit_f.sm_9.0_gpu_after_optimizations.txt")
    config = Path("module_0007.jit_f.gpu_target_config.pbtxt")
    config.write_text('device_description_str: "NVIDIA H200"\n')
    assert hlosim.run(dump).hardware.startswith("h200")


def test_a_tpu_dump_that_fits_several_chips_but_not_the_default(cli):
    outcome = cli("run", files("hlosim.scenarios") / "bundled" / "regather16_v6e.0.hlo.gz")
    assert (outcome.status, "--hardware v6e" in outcome.err) == (2, True)


@pytest.mark.parametrize("name", ["decode_tp8_v6e", "heat_4x4_v5e"])
def test_a_tpu_dump_shows_its_chip(name):
    assert hlosim.run(DATA / "corpus" / "tpu" / f"{name}.hlo.gz").hardware[:3] == name[-3:]


@needs_data
def test_a_real_profile_of_a_v6e():
    folder = SHARED / "timed" / "host_offload_v6e"
    found = hlosim.validate(folder / "after_optimizations.hlo.gz", next(folder.glob("*.pb.gz")))
    assert found.result.hardware.startswith("v6e")


def test_idle_time_counts_on_a_device_that_is_not_the_busiest(cli):
    line = [FAULTS / "chain.hlo", FAULTS / "late_host.trace.json", "--hardware", "h100:1x2"]
    found = json.loads(cli("validate", *line, "--json").out)
    assert found["cause"] == "idle time"
    assert found["by_kind"]["idle"]["measured_seconds"] == pytest.approx(800e-6, abs=5e-6)
