"""StableHLO, protos and profiles as sources, made by JAX itself."""

import gzip
import json
import lzma
import re

import numpy as np
import pytest

import hlosim
import xla
from hlosim.hlo.support import reading
from hlosim.hlo.text import translation
from hlosim.hlo.text.stage import Stage, stage_of
from support import DATA, FAULTS

FLOPS = 2 * (2 * 256 * 512 * 1024)
MLIR = DATA / "inputs" / "stablehlo.mlir"


def step(x, w):
    return (x @ w) @ w.T


def arguments():
    return np.ones((256, 512), np.float32), np.ones((512, 1024), np.float32)


def field(number, content):
    """Encode a proto's field of bytes."""
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def flops(module):
    return hlosim.simulate(module, "h100:1x4").to_dict()["flops"]


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    """One program in every form, and a profile in which a small helper runs beside it."""
    from jax.interpreters.mlir import module_to_bytecode

    folder, jitted = tmp_path_factory.mktemp("forms"), xla.jax.jit(step)
    lowered, helper = jitted.lower(*arguments()), xla.jax.jit(lambda x: -x)
    bare = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    with xla.jax.profiler.trace(folder / "profile"):
        helper(np.float32(1)).block_until_ready()
        for _ in range(4):
            jitted(*arguments()).block_until_ready()
    contents = {
        "text": lowered.compile().as_text().encode(),
        "stablehlo": f"Here:\n```mlir\n{lowered.as_text()}```\nThanks".encode("utf-16"),
        "bytecode": module_to_bytecode(lowered.compiler_ir()),
        "bare.pb": bare,
        "wrapped.pb.xz": lzma.compress(field(1, bare)),
        "xplane.gz": gzip.compress(next(folder.rglob("*.xplane.pb")).read_bytes()),
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return folder


@xla.needed
@pytest.mark.parametrize(
    "name", ["text", "stablehlo", "bytecode", "bare.pb", "wrapped.pb.xz", "xplane.gz"]
)
def test_one_program_has_the_same_flops_in_every_form(forms, name):
    assert flops(hlosim.load(forms / name)) == FLOPS


@xla.needed
def test_a_profile_directory_is_both_module_and_times_and_says_what_it_chose(forms, cli):
    outcome = cli("validate", forms / "profile", forms / "profile", "--hardware", "h100", "--json")
    answer = json.loads(outcome.out)
    assert answer["module"] == "jit_step"
    assert answer["measured_step_seconds"] > 0
    assert re.search(r"Chose `jit_step\(\d+\)`, which ran the longest", str(answer["assumptions"]))


@xla.needed
def test_calibration_takes_a_profiles_own_module_once(forms, cli):
    profile, xplane = forms / "profile", next(forms.rglob("*.xplane.pb"))
    written = []
    for number, given in enumerate([(forms / "text", xplane), (profile,), (xplane, profile)]):
        outcome = cli("calibrate", *given, "--hardware", "h100", "--out", f"{number}.yaml")
        written.append(re.findall(r"\d+ compute timings.*", outcome.out))
    assert written[0] and written == [written[0]] * 3


@xla.needed
def test_a_dump_of_protos_gives_the_module_with_the_most_work(forms, tmp_path):
    padded = xla.jax.jit(lambda x: x + np.arange(5000)).lower(np.zeros(5000)).compiler_ir("hlo")
    (tmp_path / "a.before_optimizations.hlo.pb").write_bytes(
        field(1, padded.as_serialized_hlo_module_proto())
    )
    (tmp_path / "b.before_optimizations.hlo.pb.xz").write_bytes(
        (forms / "wrapped.pb.xz").read_bytes()
    )
    assert hlosim.load(tmp_path).name == "jit_step"


@xla.needed
def test_stablehlo_keeps_its_count_of_devices():
    assert hlosim.simulate(hlosim.load(MLIR), "h100:1x4").devices == 4


def sharded_programs():
    jax, spec = xla.jax, xla.PartitionSpec
    mesh = xla.Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("a", "b"))
    rows, columns = spec(("a", "b")), xla.NamedSharding(mesh, spec(None, "a"))

    def summed(x, w):
        return jax.lax.psum(step(x, w), ("a", "b")), x

    manual = jax.shard_map(summed, mesh=mesh, in_specs=(rows, spec()), out_specs=(spec(), rows))
    partly = jax.shard_map(
        step, mesh=mesh, in_specs=(spec("a"), spec()), out_specs=spec("a"), axis_names={"a"}
    )
    return {
        "shard_map": jax.jit(manual),
        "automatic": jax.jit(step, in_shardings=(columns, None)),
        "work outside": jax.jit(lambda x, w: manual(x, w)[0] @ w),
        "resharded argument": jax.jit(manual, in_shardings=(columns, None)),
        "resharded result": jax.jit(manual, out_shardings=(None, columns)),
        "an automatic axis": jax.jit(partly),
    }


@xla.needed
def test_shard_map_and_pmap_are_read_as_one_devices_program():
    module = hlosim.parse(sharded_programs()["shard_map"].lower(*arguments()).as_text())
    result = hlosim.simulate(module, "h100:1x4")
    assert (result.devices, flops(module)) == (4, FLOPS / 4)
    assert [each.shape.dims for each in module.entry.parameters] == [(64, 512), (512, 1024)]
    stacked = [np.stack([each] * 4) for each in arguments()]
    assert flops(hlosim.parse(xla.jax.pmap(step).lower(*stacked).as_text())) == FLOPS


@xla.needed
@pytest.mark.parametrize(
    "name",
    ["automatic", "work outside", "resharded argument", "resharded result", "an automatic axis"],
)
def test_what_needs_the_partitioner_leads_to_the_real_compiler(name):
    module = hlosim.parse(sharded_programs()[name].lower(*arguments()).as_text())
    assert stage_of(module) is Stage.NOT_PARTITIONED
    with pytest.raises(hlosim.HlosimError, match="--compiler xla"):
        hlosim.simulate(module, "h100:1x4")


@pytest.mark.slow
@pytest.mark.gpu_compiler
@pytest.mark.parametrize("name", ["automatic", "shard_map", "work outside"])
def test_the_real_compiler_finishes_sharded_stablehlo(name):
    module = hlosim.parse(sharded_programs()[name].lower(*arguments()).as_text())
    result = hlosim.simulate(module, "h100:1x4", compiler="xla")
    assert (result.compiler, result.devices) == ("xla", 4)
    assert result.exposed_communication_seconds > 0


@xla.needed
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bytecode", "StableHLO that jaxlib cannot read"),
        ("bare.pb", "damaged or cut off, or is not an HLO proto"),
        ("wrapped.pb.xz", "xz data is damaged or cut off"),
        ("xplane.gz", "gzip data is damaged or cut off"),
    ],
)
def test_a_file_that_is_cut_off_is_refused(forms, name, message):
    data = (forms / name).read_bytes()
    with pytest.raises(hlosim.HlosimError, match=message):
        hlosim.parse(data[: len(data) // 2])


@xla.needed
def test_an_error_in_stablehlo_names_its_line():
    with pytest.raises(hlosim.HlosimError, match=r"line 3\b.*stablehlo.tanhh"):
        hlosim.parse(MLIR.read_text().replace("tanh", "tanhh"))


@xla.needed
@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("HLOSIM_READ_SECONDS", "0.01", "limit of 0.01 s"),
        ("HLOSIM_READ_GIB", "0.125", "limit of 0.125 GiB"),
        ("HLOSIM_READ_GIB", "lots", "Give a number"),
    ],
)
def test_jaxlib_is_stopped_at_its_caps(monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    # 20 MB of text, which jaxlib cannot hold as operations within the cap.
    body = "".join(f"%{n + 1} = stablehlo.abs %{n} : tensor<f32>\n" for n in range(400_000))
    text = f"func.func @main(%0: tensor<f32>) -> tensor<f32> {{\n{body}return %400000 : tensor<f32>\n}}"
    with pytest.raises(hlosim.HlosimError, match=message):
        translation.translate("stablehlo", text.encode(), "long.mlir")


def test_without_jaxlib_the_refusal_says_what_to_install(monkeypatch):
    monkeypatch.setattr(translation, "find_spec", lambda name: None)
    with pytest.raises(hlosim.HlosimError, match=r"is StableHLO.*hlosim\[jax\].*compile\(\)"):
        hlosim.load(MLIR)


def test_an_xz_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(reading, "MAX_XZ_BYTES", 1 << 20)
    with pytest.raises(hlosim.HlosimError, match="over the limit of 1 MiB for xz"):
        hlosim.parse(lzma.compress(bytes(1 << 20)) * 10_000)


def test_a_profile_without_modules_and_one_that_is_cut_off():
    with pytest.raises(hlosim.HlosimError, match="holds no module"):
        hlosim.parse(field(1, field(2, b"/device:GPU:0")))
    with pytest.raises(hlosim.HlosimError, match=r"cut off, or is not the profiler's xplane"):
        hlosim.parse((FAULTS / "worker-a.xplane.pb").read_bytes()[:100])
