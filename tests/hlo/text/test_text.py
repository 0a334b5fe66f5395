import gzip

import pytest

import hlosim
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.verifier import verify
from hlosim.hlo.text.stage import stage_of
from support import EVERY_MODULE, SHARED, expression, loaded, module_of, named, needs_data, text_of


def shape(text):
    return hlosim.parse(f"x = {text} parameter(0)").entry.root.shape


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("f32[]", 4),
        ("bf16[3,200]", 1200),
        ("bf16[3,200]{1,0:T(8,128)(2,1)S(1)}", 8 * 256 * 2),
        ("f32[3,200]{0,1:T(8,128)}", 200 * 128 * 4),
        ("f32[5]{0:T(8,128)}", 8 * 128 * 4),
        ("f32[2,3,5]{2,1,0:T(*,4,8)}", 8 * 8 * 4),
        ("f32[5]{0:L(16)}", 64),
        ("s4[10]", 10),
        ("s4[10]{0:E(4)}", 5),
        ("pred[10]", 10),
        ("f32[<=8]", 32),
        ("token[]", 0),
        ("(f32[2], (s8[3], u64[]))", 19),
    ],
)
def test_a_shape_prints_as_written_and_knows_its_bytes(text, size):
    assert (str(shape(text)), shape(text).padded_bytes) == (text, size)


def test_only_space_0_is_hbm():
    assert shape("(f32[2], f32[4]{0:S(1)}, u32[]{:S(2)}, f32[8]{0:S(5)})").hbm_bytes == 8


def test_an_unbounded_dimension_has_no_size():
    with pytest.raises(hlosim.HlosimError, match="Give each `\\?` a bound"):
        _ = shape("f32[?]").padded_bytes


@pytest.mark.parametrize(
    "text",
    [
        "HloModule m\nENTRY %e (x: f32[4]) -> f32[4] {\n %x = f32[4]{0} parameter(0)\n %n = f32[4] negate(f32[4]{0} %x)\n ROOT %r = f32[4] add(%n, %x)\n}",
        "e { x = f32[4] parameter(0)  n = f32[4] negate(x)  r = f32[4] add(n, x) }",
        "e { x = f32[4] parameter(0)\n n = negate(x)\n r = add(n, x) }",
        "e { x = f32[4] parameter(0)\n r = f32[4] add(f32[4] negate(x), x) }",
        "e { x = f32[ 4 ] parameter(0) // why\n add = f32[4] negate(x)\n r.1-a = f32[4]\n add(add,\n /*index=1*/ x) }",
        "\ufeffe {\r\n x = f32[4] parameter(0)\r\n ROOT r = add(negate(x), x)\r\n later = abs(x)\r\n}\r\n",
    ],
)
def test_optional_syntax(text):
    root = hlosim.parse(text).entry.root
    assert (expression(root), root.shape.dims) == ("add(negate(x), x)", (4,))


def test_shorthand_for_tuple_elements():
    module = module_of("t = (s32[], (f32[2], f32[3])) parameter(0)\n ROOT n = negate(%t#1#1)")
    assert module.entry.root.shape.dims == (3,)
    assert expression(module.entry.root) == "negate(get-tuple-element(get-tuple-element(t)))"


def test_unknown_opcodes_and_attributes_survive():
    line = '%y = f32[4] frobnicate(%x), twist={a=[1,2] b="}"}, backend_config={"s":"{\\"x"}'
    assert line in str(module_of(f"x = f32[4] parameter(0)\n{line}", header="novel={1}"))


def test_old_syntax_is_printed_in_its_current_form():
    text = str(
        module_of("""
        t = s32[2,2] constant(s32[2,2]{{1,2},{3,4}})
        i = s32[5] parameter(0)
        g = s32[5,2] gather(t, i), output_window_dims={1}, elided_window_dims={0}, gather_dims_to_operand_dims={0}, index_vector_dim=1, window_bounds={1,2}""")
    )
    assert "constant({{1,2},{3,4}})" in text
    assert "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}" in text
    assert "slice_sizes={1,2}" in text


def test_the_comma_before_device_ids_does_not_end_the_groups():
    groups = "mesh['x'=2], device_ids=(1,0) {'x'}"
    module = module_of(
        f"x = f32[1] parameter(0)\n g = f32[2] all-gather(x), replica_groups={groups}, dimensions={{0}}"
    )
    assert named(module, "g").attributes == {"replica_groups": groups, "dimensions": "{0}"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("e {\n hidden = f32[] parameter(0)\n y = negate(hiden)\n}", "line 3.*`hiden`.*`hidden`"),
        ("e {\n y = f32[] negate(x)\n x = f32[] parameter(0)\n}", "line 2.*used before"),
        ("e {\n x = f32[] parameter(0)\n x = negate(x)\n}", "line 3.*already defined on line 2"),
        ("e {\n x = f32[] parameter(0)\n y = f32[] nega", "line 3.*ends inside"),
        ("e {\n x = f32[4] parameter(0)\n y = reshape(x)\n}", "line 3.*cannot be inferred"),
        ("e {\n x = f32[] parameter(0)\n y = f32[] call(x), to_apply=f\n}", "line 3.*`f`"),
        pytest.param(f"x = f32[4]{{{'9' * 5000}}} parameter(0)", "line 1.*not a shape", id="huge"),
        ("", "empty"),
        ("module @m { func.func @main() {", "StableHLO.*as_text"),
    ],
)
def test_bad_text_is_refused_with_its_line(text, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        hlosim.parse(text)


def test_files_gzip_and_dump_directories(tmp_path):
    small = text_of("x = f32[] parameter(0)")
    large = text_of("x = f32[] parameter(0)\n y = negate(x)")
    (tmp_path / "module_1.a.cpu_after_optimizations.txt").write_text(small)
    (tmp_path / "module_2.b.cpu_after_optimizations.txt").write_text(large, encoding="utf-16")
    (tmp_path / "module_2.b.cpu_after_optimizations-buffer-assignment.txt").write_text("x" * 9999)
    (tmp_path / "é b.gz").write_bytes(gzip.compress(large.encode()))
    chosen = hlosim.load(tmp_path)
    assert str(chosen) == str(hlosim.load(tmp_path / "é b.gz")) == str(hlosim.parse(large))
    assert "module_2.b" in chosen.notes[0]


@pytest.mark.parametrize("path", EVERY_MODULE)
def test_real_modules_verify_and_print_to_a_fixed_point(path):
    module = loaded(path)
    verify(module)
    assert str(hlosim.parse(text := str(module))) == text


@pytest.mark.parametrize(
    ("path", "stage", "replicas", "partitions"),
    [
        ("corpus/duplicates/regather_partitions16.hlo.gz", "partitioned", 1, 16),
        ("corpus/duplicates/regather_replicas8.hlo.gz", "partitioned", 8, 1),
        ("corpus/gpu/llama_405b_dp4_fsdp32_tp8.hlo.gz", "scheduled", 1, 1024),
        pytest.param(
            SHARED / "public/llama31_405b_bf16_64x8.hlo.gz", "partitioned", 1, 512, marks=needs_data
        ),
    ],
)
def test_stage_and_device_counts(path, stage, replicas, partitions):
    grid = count_devices(loaded(path)).grid
    assert (stage_of(loaded(path)), grid.replicas, grid.partitions) == (stage, replicas, partitions)


@needs_data
def test_modules_that_cannot_be_simulated_say_why():
    with pytest.raises(hlosim.HlosimError, match=r"not partitioned yet.*after_optimizations"):
        hlosim.simulate(loaded(SHARED / "public/maxtext_deepseek_not_partitioned.hlo.gz"))
    with pytest.raises(hlosim.HlosimError, match=r"cut off"):
        hlosim.load(SHARED / "public/maxtext_v6e_truncated.txt.gz")
