"""`--compiler xla` with a stand-in worker, which needs no jax and hands back a prepared module."""

import gzip
import json
import os
import re
import time
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.support.errors import HlosimError
from hlosim.scenarios.compilers import cache, process
from support import BUNDLED, looped, module_of, topics

PROFILE = "xla_gpu_pgle_profile_file_or_directory_path"
CSE = "xla_tpu_spmd_threshold_for_allgather_cse"

STAND_IN = """
import json, os, pathlib, re
from hlosim.scenarios.compilers import inputs, worker, xla

def finish(program, delivery, out):
    here = pathlib.Path(__file__).parent
    seen = vars(program) | {"topology": program.topology.name, "options": delivery.options}
    seen |= {name: os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")}
    with (here / "calls").open("a") as calls:
        print(json.dumps(seen), file=calls)
    scope = {"text": program.text.replace("\\n", ", is_scheduled=true\\n", 1), "os": os, "re": re}
    exec((here / "act.py").read_text(), scope)
    compiled = xla.Compiled(scope["text"], None, None, {}, [])
    worker.write_entry(compiled, inputs.Inputs(), "", program.topology, out)

worker.serve(finish)
"""

MATMULS = """
  x = f32[512,512] parameter(0), sharding={replicated}
  first = f32[512,512] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT second = f32[512,512] dot(first, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
"""


class StandIn:
    """By default it schedules a module as written. `act` is Python that may change `text`."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "stand_in.py").write_text(STAND_IN)
        (folder / "calls").touch()
        self.act("")

    def act(self, code):
        (self.folder / "act.py").write_text(code)

    @property
    def calls(self):
        return list(map(json.loads, (self.folder / "calls").read_text().splitlines()))


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{os.environ.get('PYTHONPATH', '')}")
    for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(cache, "_WORKER", "stand_in")
    monkeypatch.setattr(process, "compiler_versions", lambda _: {"jax": "1.2", "libtpu": "3"})
    return StandIn(tmp_path)


def run(module=None, hardware="h100", **options):
    return hlosim.simulate(module or module_of(MATMULS), hardware, compiler="xla", **options)


def test_the_tpu_path_on_a_recorded_module(compiler):
    recorded = BUNDLED / "regather16_v6e.0.hlo.gz"
    compiler.act(f"text = {gzip.decompress(recorded.read_bytes()).decode()!r}")
    module = hlosim.load(BUNDLED / "regather_partitions16.hlo.gz")
    options = {"passes": ["all-gather-cse:distance_threshold=0"], "flags": {"xla_tpu_a": "1e3"}}
    result, again = run(module, "v6e:4x4", **options), run(module, "v6e:4x4", **options)
    expected = hlosim.simulate(hlosim.load(recorded), "v6e:4x4")
    assert result == again
    assert result.step_seconds == expected.step_seconds
    assert result.peak_memory_bytes == expected.peak_memory_bytes
    assert (result.compiler, result.compiler_version) == ("xla", "jax 1.2, libtpu 3")
    (call,) = compiler.calls
    assert (call["topology"], call["replicas"], call["partitions"]) == ("v6e:4x4", 1, 16)
    assert call["options"] == {CSE: 0, "xla_tpu_a": 1000}
    assert not re.search("hlosim_|sharding=", call["text"])


def test_steps_that_no_pass_replaced_stay_at_their_defaults(compiler):
    run(hardware="v5e")
    assert compiler.calls[0]["options"] == {}


def test_donation_and_host_memory_are_given_by_array(compiler):
    header = (
        "input_output_alias={ {1}: (0, {1}, may-alias) }, buffer_donor={ (1, {}) }, "
        "entry_computation_layout={((f32[2]{0:S(5)}, f32[4]{0}), f32[8]{0})->(f32[8]{0}, f32[4]{0})}"
    )
    body = """
      pair = (f32[2], f32[4]) parameter(0)
      x = f32[8] parameter(1)
      y = f32[4] get-tuple-element(pair), index=1
      ROOT out = (f32[8], f32[4]) tuple(x, y)"""
    run(module_of(body, header=header))
    assert compiler.calls[0]["argument_attributes"] == [
        {"mhlo.memory_kind": "pinned_host"},
        {"tf.aliasing_output": 1},
        {"jax.buffer_donor": True},
    ]


def test_the_environment_applies_and_is_listed(compiler, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_a=1 --xla_b=2")
    monkeypatch.setenv("LIBTPU_INIT_ARGS", "--xla_tpu_c=3")
    result = run(flags={"xla_b": 5})
    assert result.flags == {"xla_a": 1, "xla_b": 5}
    assert compiler.calls[0]["XLA_FLAGS"] == "--xla_a=1 --xla_b=5"
    assert compiler.calls[0]["LIBTPU_INIT_ARGS"] is None
    said = " ".join(result.assumptions)
    assert re.search("from XLA_FLAGS.*xla_a=1.*only the TPU compiler", said)
    estimate = hlosim.simulate(module_of(MATMULS), "h100")
    assert "environment flags" in topics(estimate)


def test_an_edited_profile_is_compiled_again(compiler, tmp_path):
    compiler.act("assert open(os.environ['XLA_FLAGS'].split('\"')[1]).read() in 'ab'")
    for text in "aab":
        (tmp_path / "p.pbtxt").write_text(text)
        run(flags={PROFILE: str(tmp_path / "p.pbtxt")})
    assert len(compiler.calls) == 2


def test_a_cost_follows_its_instruction_and_not_its_name(compiler):
    compiler.act("text = text.replace('%second', '%other').replace('%first', '%second')")
    result = run(costs={"first": "1 s", "second": "2 s"})
    assert result.step_seconds == pytest.approx(3)


def test_a_cost_that_the_compiler_loses_is_refused_by_name(compiler):
    compiler.act("text = re.sub(r'hlosim<\\d+>/dot', '', text, count=1)")
    with pytest.raises(HlosimError, match="removed `first`"):
        run(costs={"first": "1 s"})
    assert "1 of the 2 instructions that `dot`" in " ".join(run(costs={"dot": "1 s"}).assumptions)


def test_a_trip_count_survives_unless_the_loop_is_changed(compiler):
    module, settings = looped("y = f32[8] negate(x)", count=4), {"costs": {"y": "1 s"}}
    (loop,) = (each.name for each in module.instructions() if each.opcode == "while")
    forget = "text = re.sub(', backend_config=.*}}', '', text)\n"
    compiler.act(forget)
    assert run(module, trip_counts={loop: 7}, **settings).step_seconds == pytest.approx(7, abs=0.01)
    compiler.act(forget + "text = text.replace('constant(4)', 'constant(2)')")
    with pytest.raises(HlosimError, match=f"unrolled or removed the loop `{loop}`"):
        run(module, trip_counts={loop: 8}, **settings)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        ("os.kill(os.getpid(), 9)", "ran out of memory"),
        ("os.write(2, b'F0101 x.cc:1] Check failed: n > 0\\n'); os.abort()", "died.*n > 0"),
        ("os.write(2, b'F0101 ] Unknown flags in XLA_FLAGS: --a=1 --b=2'); os.abort()", "no flag `a` or `b`"),
        ("os.write(2, b\"ERROR: Unknown command line flag 'c'\"); os._exit(1)", "no flag `c`"),
    ],
)  # fmt: skip
def test_a_death_is_explained(compiler, act, message):
    compiler.act(act)
    with pytest.raises(HlosimError, match=message):
        run()


def test_a_death_fails_only_its_point_of_a_sweep(compiler):
    compiler.act("'=0' in os.environ['XLA_FLAGS'] and os.abort()")
    over = {"flags.xla_a": [0, 1]}
    frame = hlosim.sweep(module_of(MATMULS), hardware="h100", compiler="xla", over=over, jobs=1)
    assert len(frame) == 1
    assert "died" in frame.attrs["failures"][0]["error"]


def test_a_compile_is_stopped_at_its_limit(compiler, monkeypatch):
    monkeypatch.setenv("HLOSIM_COMPILE_SECONDS", "0.2")
    compiler.act("import time; time.sleep(100)")
    began = time.monotonic()
    with pytest.raises(HlosimError, match=r"limit of 0\.2 s.*HLOSIM_COMPILE_SECONDS"):
        run()
    assert time.monotonic() - began < 100


def test_what_cannot_be_compiled_is_refused_at_once(compiler):
    with pytest.raises(HlosimError, match=r"finished already.*before the backend"):
        run(module_of(MATMULS, header="is_scheduled=true"))
    with pytest.raises(HlosimError, match=r"no compiler.*mi300x"):
        run(hardware="mi300x")
    with pytest.raises(HlosimError, match="no while named `lop`"):
        run(trip_counts={"lop": 3})
    call = 'ROOT attend = f32[8] custom-call(), custom_call_target="CustomSPMDPartitioning"'
    with pytest.raises(HlosimError, match=r"`attend` is a `CustomSPMDPartitioning`.*capture"):
        run(module_of(call, header="num_partitions=2"))
    assert compiler.calls == []


def test_a_run_shows_progress_and_profiles_the_finished_module(compiler, cli):
    compiler.act("text = text.replace('%first', '%renamed')")
    Path("step.hlo").write_text(str(module_of(MATMULS)))
    outcome = cli("run", "step.hlo", "--compiler", "xla", "--out", "out")
    assert "Compiling with XLA for h100" in outcome.err
    assert '"renamed"' in Path("out/profile.pbtxt").read_text()
