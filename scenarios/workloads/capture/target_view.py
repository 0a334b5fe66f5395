"""In the worker: patches JAX's device queries, so that the user's code sees the target cluster.

JAX itself keeps the CPU as its backend, so that keys and constants can still be computed.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hlosim.scenarios.compilers.records import Topology
from hlosim.scenarios.compilers.topologies import gpus_per_domain, gpus_per_host

_DEVICE_QUERIES = (
    *("devices", "local_devices", "device_count", "local_device_count", "process_count"),
    *("process_indices", "default_backend", "get_backend", "get_default_device"),
)


class TargetView:
    """Stands in for `jax._src.xla_bridge`, as process 0 of the real job would see it."""

    def __init__(self, topology: Topology, start_compiler: Callable[[], list[Any]]) -> None:
        self._topology = topology
        self._start_compiler = start_compiler
        self._names = ("tpu",) if topology.platform == "tpu" else ("gpu", "cuda")
        self._hides_slices = False

    def install(self) -> None:
        """Take effect once JAX is imported, since a script may set its variables before that."""
        sys.meta_path.insert(0, _AfterImport("jax", self._patch))
        sys.meta_path.insert(0, _AfterImport("jax.extend.backend", self._patch_queries))

    @cached_property
    def offered(self) -> list[Any]:
        """The target's devices. The compiler reads its flags when they are first asked for."""
        devices = self._start_compiler()
        if self._topology.platform == "cuda":
            self._give_hosts_and_slices(devices[0])
        return devices

    def devices(self, backend: Any = None) -> list[Any]:
        return list(self.offered if self._asks_for_target(backend) else self._real_devices(backend))

    def local_devices(self, process_index: int | None = None, backend: Any = None) -> list[Any]:
        index = process_index or 0
        if found := [each for each in self.devices(backend) if each.process_index == index]:
            return found
        raise ValueError(f"Unknown process_index {process_index}")

    def device_count(self, backend: Any = None) -> int:
        return len(self.devices(backend))

    def local_device_count(self, backend: Any = None) -> int:
        return len(self.local_devices(backend=backend))

    def process_count(self, backend: Any = None) -> int:
        return len(self.process_indices(backend))

    def process_indices(self, backend: Any = None) -> list[int]:
        return sorted({each.process_index for each in self.devices(backend)})

    def default_backend(self) -> str:
        return self._names[0]

    def get_backend(self, platform: Any = None) -> Any:
        return self.devices(platform)[0].client

    def get_default_device(self) -> Any:
        return self.offered[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("jax._src.xla_bridge"), name)

    def _asks_for_target(self, backend: Any) -> bool:
        return backend is None or getattr(backend, "platform", backend) in self._names

    def _give_hosts_and_slices(self, example: Any) -> None:
        """On GPUs a process has one host's devices, and a slice is one NVLink domain."""
        kind, topology = type(example), self._topology
        native_process = kind.process_index.fget

        def process_index(device: Any) -> Any:
            if device.platform == "cpu":
                return native_process(device)
            return device.id // gpus_per_host(topology)

        def slice_index(device: Any) -> Any:
            if device.platform == "cpu" or self._hides_slices:
                raise AttributeError("slice_index")
            return device.id // gpus_per_domain(topology)

        kind.process_index, kind.slice_index = property(process_index), property(slice_index)

    def _patch_queries(self, module: ModuleType) -> None:
        names = vars(module)
        names.update({name: getattr(self, name) for name in names.keys() & _DEVICE_QUERIES})

    def _patch(self, jax: Any) -> None:
        self._real_devices = jax.devices
        self._patch_queries(jax)
        if "jax._src.pjit" not in sys.modules:  # the rest is for the layout of JAX that we know
            return
        jax.distributed.initialize = lambda *given, **named: None
        # These take all devices where they are given none.
        for name in ("sharding_impls", "mesh_utils"):
            vars(importlib.import_module(f"jax._src.{name}"))["xb"] = self
        if self._topology.platform == "cuda":
            jax.make_mesh = self._across_slices(jax.make_mesh)
            self._patch_cudnn_checks()
        if self._topology.devices == 1:
            jax.stages.Traced.lower = self._on_the_device(jax, jax.stages.Traced.lower)
        _keep_arrays_on_the_cpu(jax)

    def _across_slices(self, make_mesh: Callable[..., Any]) -> Callable[..., Any]:
        """`make_mesh` refuses several slices, although on GPUs its order is right for them."""

        @wraps(make_mesh)
        def make(*given: Any, **named: Any) -> Any:
            self._hides_slices = True
            try:
                return make_mesh(*given, **named)
            finally:
                self._hides_slices = False

        return make

    def _patch_cudnn_checks(self) -> None:
        """JAX's attention asks for the GPU's generation before it allows the wider heads."""

        def compared(capability: str) -> float:
            return float(self.offered[0].compute_capability) - float(capability)

        vars(importlib.import_module("jax._src.cudnn.fused_attention_stablehlo")).update(
            check_compute_capability=lambda capability: compared(capability) >= 0,
            is_cuda_compute_capability_equal=lambda capability: compared(capability) == 0,
        )

    def _on_the_device(self, jax: Any, lower: Callable[..., Any]) -> Callable[..., Any]:
        """A step for one device needs no shardings, since JAX would put it on the default one."""

        @wraps(lower)
        def lower_there(*given: Any, **named: Any) -> Any:
            with jax.default_device(self.offered[0]):
                return lower(*given, **named)

        return lower_there


def _keep_arrays_on_the_cpu(jax: Any) -> None:
    """Run eager operations on the CPU, and make `device_put` to the target give only shapes."""
    pjit: Any = importlib.import_module("jax._src.pjit")
    core = importlib.import_module("jax._src.core")
    infer_params, device_put = pjit._infer_params, jax.device_put

    def infer_without_mesh(*given: Any) -> Any:
        # Under `jax.set_mesh`, even a PRNG key would be computed on the mesh's devices.
        if sys._getframe(1).f_code.co_name == "cache_miss" and core.trace_state_clean():
            with jax.set_mesh(None):
                return infer_params(*given)
        return infer_params(*given)

    @wraps(device_put)
    def described(arrays: Any, device: Any = None, **named: Any) -> Any:
        if not core.trace_state_clean() or not any(map(_is_target, jax.tree.leaves(device))):
            return device_put(arrays, device, **named)

        def placed(place: Any, part: Any) -> Any:
            if isinstance(place, jax.Device):
                place = jax.sharding.SingleDeviceSharding(place)
            return jax.tree.map(
                lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=place),
                jax.eval_shape(lambda same: same, part),
            )

        return jax.tree.map(placed, device, arrays)

    pjit._infer_params, jax.device_put = infer_without_mesh, described


def _is_target(place: Any) -> bool:
    """Say whether a device or a sharding is the target's. A bare PartitionSpec is its mesh's."""
    devices = getattr(place, "device_set", [place])
    return all(getattr(each, "platform", None) != "cpu" for each in devices)


class _AfterImport:
    """An import hook that hands a module to a function as soon as it has been run."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name, self._then = name, then

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        others = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        spec = next(filter(None, others), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_hand_over(module: ModuleType) -> None:
                run(module)
                self._then(module)

            vars(spec.loader)["exec_module"] = run_and_hand_over
        return spec
