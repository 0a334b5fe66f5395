"""Plans for a `jax` workload: its meshes and arguments, ranked by the work that is done."""

import json
from pathlib import Path

import pytest

from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.compilers.records import Capture
from hlosim.scenarios.workloads import capture
from hlosim.sim.network.sizing import device_count

pytestmark = pytest.mark.usefixtures("no_sensitivities")

MIXER = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

def make_step(devices, dp=1, tp=1, batch=64, patches=256, width=1024):
    '''Train an image classifier that mixes patches, and then channels.'''
    mesh = Mesh(np.array(devices).reshape(dp, tp), ("dp", "tp"))
    def array(shape, *axes):
        return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=NamedSharding(mesh, P(*axes)))
    def loss(weights, images):
        mix, up, down = weights
        x = images + jnp.einsum("bpc,pq->bqc", images, mix)
        return jnp.square((jax.nn.relu(x @ up) @ down).astype(jnp.float32)).mean()
    def step(weights, images):
        return jax.tree.map(lambda w, g: w - g, weights, jax.grad(loss)(weights, images))
    weights = (
        array((patches, patches)),
        array((width, 4 * width), None, "tp"),
        array((4 * width, width), "tp"),
    )
    return jax.jit(step), (weights, array((batch, patches, width), "dp"))
"""
LAYER = """HloModule m, is_scheduled=true, num_partitions={devices}
ENTRY main {{
  x = bf16[{rows},{width}] parameter(0)
  w = bf16[{width},{columns}] parameter(1)
  {dots}
}}"""
DOT = "y{n} = bf16[{rows},{columns}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"


@pytest.fixture
def one_layer(monkeypatch):
    """Stand in for the compiler, with one matmul on a mesh. It refuses a `tp` of 8."""

    def compiled(target, hardware, arguments, *_, **__):
        given = {"batch": 64, "width": 4096, "tp": 1, "repeats": 4, **arguments}
        devices, tp = device_count(hardware), given["tp"]
        if tp == 8:
            raise SettingError("the compiler found no tile sizes.")
        rows = given.get("each") or given["batch"] * tp // devices
        sizes = {"rows": rows, "columns": given["width"] // tp, "width": given["width"]}
        dots = "\n".join(DOT.format(n=n, **sizes) for n in range(given["repeats"]))
        for n in range(given.get("recomputed", 0)):
            again = DOT.format(n=f"again{n}", **sizes)
            dots += f'\n{again}, metadata={{op_name="checkpoint/rematted_computation/dot"}}'
        file = Path(f"{len(list(Path().glob('*.hlo')))}.hlo")
        file.write_text(LAYER.format(devices=devices, dots=dots, **sizes))
        elements = (rows * devices // tp + given["width"]) * given["width"]
        return Capture(file, None, None, {}, False, [], argument_elements=elements)

    monkeypatch.setattr(capture, "capture", compiled)


def scenario(plan, sweep="", arguments=""):
    Path("mixer.py").write_text(MIXER)
    swept = f"sweep: {{workload.arguments.{sweep}}}" if sweep else ""
    workload = f"workload: {{jax: 'mixer.py:make_step', arguments: {{{arguments}}}}}"
    Path("s.yaml").write_text(f"{workload}\nplan: {{hardware: h100, {plan}}}\n{swept}")
    return "s.yaml", "--allow-code", "--jobs=1"


def planned(cli, *parts, out=()):
    outcome = cli("plan", *scenario(*parts), "--json", *out)
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def test_each_split_is_a_point_and_a_failed_compile_is_listed(cli, one_layer):
    found = planned(cli, "chips: 8, mesh: [dp, tp]", out=["--out=out"])
    meshes = [point["settings"]["mesh"] for point in found["points"]]
    assert meshes == [{"dp": 2, "tp": 4}, {"dp": 4, "tp": 2}, {"dp": 8, "tp": 1}]
    assert [x["settings"]["mesh"] for x in found["failures"]] == [{"dp": 1, "tp": 8}]
    assert found["scenario"]["workload"]["arguments"] == meshes[found["recommended"]]
    assert "MFU" not in Path("out/report.html").read_text() + Path("out/meshes.svg").read_text()


def test_listed_sizes_narrow_the_splits(cli, one_layer):
    found = planned(cli, "chips: 8, mesh: {dp: null, tp: [2, 3]}")
    assert [point["settings"]["mesh"] for point in found["points"]] == [{"dp": 4, "tp": 2}]
    assert any("tp=3" in note for note in found["notes"])


def test_a_swept_batch_is_ranked_by_its_work(cli, one_layer):
    parts = ("chips: 4, tokens_per_step: [batch, patches, 2]", "batch: [64, 1024]")
    found = planned(cli, *parts)
    small, large = found["points"]
    assert small["step_seconds"] < large["step_seconds"] and found["recommended"] == 1
    assert large["tokens_per_second"] == pytest.approx(1024 * 256 * 2 / large["step_seconds"])
    swept = cli("sweep", *scenario(*parts), "--hardware=h100:4", "--json")
    assert json.loads(swept.out)["recommended"] == 1


@pytest.mark.parametrize(
    ("parts", "key"),
    [
        (("chips: 4", "batch: [64, 80]"), "workload.arguments.batch"),
        (("chips: 4, tokens_per_step: 64, tokens: 1B", "batch: [64, 80]"), "arguments.batch"),
        (("chips: 4, tokens_per_step: [batch]", "width: [4096, 5120]"), "arguments.width"),
        (("chips: 4", "repeats: [1, 4]"), "workload.arguments.repeats"),
        (("chips: 4", "repeats: [3, 4]"), "workload.arguments.repeats"),
        (("chips: [2, 4]", "", "each: 16"), "chips"),
    ],
)
def test_points_of_unequal_work_get_no_answer_and_the_key_is_named(cli, one_layer, parts, key):
    found = planned(cli, *parts)
    assert {found[x] for x in ("recommended", "fewest_chips", "fewest_chip_hours")} == {None}
    assert any(f"{key} changes the work" in note for note in found["notes"])
    assert "Fastest" not in cli("plan", *scenario(*parts), "--out=out").out


@pytest.mark.parametrize(
    "parts",
    [
        ("chips: [2, 4]", "tp: [1, 2]"),
        ("chips: 4", "recomputed: [0, 2]"),
        ("chips: 4", "repeats: [11, 12]"),  # as unrolling four layers drops a dead matmul
        ("chips: 4, tokens_per_step: [batch]", "repeats: [3, 4]"),
        ("chips: [2, 4], tokens_per_step: [each, devices]", "", "each: 16"),
    ],
)
def test_the_same_work_done_another_way_is_ranked(cli, one_layer, parts):
    assert planned(cli, *parts)["recommended"] is not None


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (("chips: 4, tokens_per_step: [bach, 2]",), "Did you mean `batch`"),
        (("chips: 4, tokens_per_step: [batch, -2]",), "line 2"),
        (("chips: 4, tokens_per_step: []",), "empty"),
        (("chips: 4, tokens_per_step: [batch]", "", "batch: big"), "Give it a number"),
        (("chips: 4, mesh: [dp, tp]", "tp: [1, 2]"), "both `plan.mesh`"),
        (("chips: 4, mesh: {dp: 3, tp: 1}",), "must multiply"),
        (("mesh: [dp, tp]",), "no size"),
    ],
)
def test_bad_plans_are_refused_before_any_compile(cli, one_layer, parts, message):
    outcome = cli("plan", *scenario(*parts))
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not list(Path().glob("*.hlo"))


@pytest.mark.slow
@pytest.mark.gpu_compiler
def test_the_real_compiler_s_plan_searches_mesh_and_batch_for_an_image_model(cli, monkeypatch):
    monkeypatch.setenv("HLOSIM_CACHE", str(Path("cache").absolute()))
    plan, batches = "chips: 4, mesh: [dp, tp]", "batch: [2, 256]"
    found = planned(cli, f"{plan}, tokens_per_step: [batch, patches]", batches)
    key = "workload.arguments.batch"
    (failure,) = found["failures"]  # four devices cannot share two images
    assert (failure["settings"][key], failure["settings"]["mesh"]["dp"]) == (2, 4)
    points = found["points"]
    best = points[found["recommended"]]
    assert len(points) == 5 and best["settings"][key] == 256
    assert best == max(points, key=lambda x: x["settings"][key] / x["step_seconds"])
    assert min(points, key=lambda x: x["step_seconds"])["settings"][key] == 2
    unsaid = planned(cli, plan, batches)
    assert unsaid["recommended"] is None
    assert any(note.startswith(f"The value of {key} changes") for note in unsaid["notes"])
