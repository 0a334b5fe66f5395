"""Describes hardware in the compilers' terms."""

import math
from typing import Any, NamedTuple

from hlosim.hlo.ops.groups import Grid
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.compilers.records import Platform, Topology
from hlosim.sim.hardware.schema import Chip, Hardware
from hlosim.sim.network.sizing import build_cluster, cluster_label, device_count
from hlosim.sim.network.torus import Torus


class _Gpu(NamedTuple):
    name: str
    capability: int
    cores: int
    fpus_per_core: int
    clock_ghz: float
    l2_mib: int
    shared_kib: int
    minor_capability: int = 0
    per_host: int = 8


_TPUS = {"v4": "v4", "v5e": "v5e", "v5p": "v5p", "v6e": "v6e", "7x": "tpu7x"}
_GPUS = {
    "a100": _Gpu("NVIDIA A100-SXM4-80GB", 8, 108, 64, 1.41, 40, 164),
    "a100-40gb": _Gpu("NVIDIA A100-SXM4-40GB", 8, 108, 64, 1.41, 40, 164),
    "h100": _Gpu("NVIDIA H100 80GB HBM3", 9, 132, 128, 1.98, 50, 228),
    "h200": _Gpu("NVIDIA H200", 9, 132, 128, 1.98, 50, 228),
    "b200": _Gpu("NVIDIA B200", 10, 148, 128, 1.965, 126, 228),
    "gb200": _Gpu("NVIDIA GB200", 10, 152, 128, 2.06, 126, 228, per_host=4),
    "b300": _Gpu("NVIDIA B300", 10, 158, 128, 1.965, 126, 228, minor_capability=3),
    "gb300": _Gpu("NVIDIA GB300", 10, 152, 128, 2.07, 126, 228, minor_capability=3, per_host=4),
}


def platform_of(hardware: Hardware) -> Platform | None:
    """Name the compiler that targets this hardware, if there is one."""
    return "tpu" if hardware.preset in _TPUS else "cuda" if hardware.preset in _GPUS else None


def topology_of(hardware: Hardware, grid: Grid | None = None) -> Topology:
    """Describe the hardware. If it has no size, it takes the one that `grid` needs."""
    preset = hardware.preset or ""
    if not platform_of(hardware):
        raise SettingError(
            f"there is no compiler that hlosim can run for {hardware.name}. Use one of "
            f"{', '.join([*_TPUS, *_GPUS])}, or a hardware file that extends one."
        )
    if hardware.size is None and grid is None:
        raise SettingError(
            f"capture needs to know how many chips to compile for. Give {hardware.name} a size, "
            f"such as `{hardware.name}:8`."
        )
    # The simulator's own sizing, so that the placement fits the slice that it will build.
    shape_only: dict[str, Any] = {"placement": None, "bad_links": (), "slow_chips": {}}
    cluster = build_cluster(hardware.model_copy(update=shape_only), grid or Grid(1, 1), {})
    fabric, label = cluster.fabric, cluster_label(cluster)
    if isinstance(fabric, Torus) != (preset in _TPUS):
        raise SettingError(
            f"{hardware.name} changes the `topology` of {preset}, which its compiler cannot "
            f"follow. Capture for {preset}, and simulate that module on {hardware.name}."
        )
    devices = cluster.domains * fabric.chips * hardware.chip.devices
    options: dict[str, Any]
    if not isinstance(fabric, Torus):
        options = {
            "target_config": _gpu_target(_GPUS[preset], hardware.chip),
            "topology": f"{cluster.domains}x1x{fabric.chips}",
        }
        return Topology("cuda", preset, options, device_count(hardware) or devices, label)
    # A host has 2x2x1 chips, and libtpu refuses a slice that is not whole hosts.
    options = {"chips_per_host_bounds": (*(math.gcd(n, 2) for n in (*fabric.shape, 1)[:2]), 1)}
    if preset == "v4":
        options["chip_config_name"] = "megacore"
    if cluster.domains > 1:
        options["num_slices"] = cluster.domains
    name = f"{_TPUS[preset]}:{'x'.join(map(str, fabric.shape))}"
    return Topology("tpu", name, options, devices, label)


def gpus_per_domain(topology: Topology) -> int:
    return int(topology.options["topology"].rpartition("x")[2])


def gpus_per_host(topology: Topology) -> int:
    return min(_GPUS[topology.name].per_host, gpus_per_domain(topology))


def _gpu_target(gpu: _Gpu, chip: Chip) -> str:
    """Write a GPU's description as the text of a `GpuTargetConfigProto`."""
    capability = f"major: {gpu.capability} minor: {gpu.minor_capability}"
    extension = "feature_extension: ACCELERATED_FEATURES" if gpu.capability >= 9 else ""
    return f"""
        platform_name: "CUDA"
        device_description_str: "{gpu.name}"
        dnn_version_info {{ major: 9 minor: 10 }}
        gpu_device_info {{
          cuda_compute_capability {{ {capability} {extension} }}
          core_count: {gpu.cores}
          fpus_per_core: {gpu.fpus_per_core}
          clock_rate_ghz: {gpu.clock_ghz}
          device_memory_size: {int(chip.memory)}
          memory_bandwidth: {int(chip.memory_bandwidth)}
          l2_cache_size: {gpu.l2_mib * 2**20}
          threads_per_warp: 32
          threads_per_block_limit: 1024
          threads_per_core_limit: 2048
          registers_per_core_limit: 65536
          registers_per_block_limit: 65536
          shared_memory_per_block: 49152
          shared_memory_per_block_optin: {(gpu.shared_kib - 1) * 1024}
          shared_memory_per_core: {gpu.shared_kib * 1024}
          block_dim_limit_x: 2147483647
          block_dim_limit_y: 65535
          block_dim_limit_z: 65535
        }}"""
