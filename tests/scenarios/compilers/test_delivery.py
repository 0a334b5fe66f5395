import pytest

from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.compilers.delivery import LocalInputs, deliver, environment_flags, typed_flags

PROFILE = "xla_gpu_pgle_profile_file_or_directory_path"


def delivered(platform, **flags):
    return deliver(typed_flags(flags), platform, LocalInputs.read(flags).files)


def test_gpu_flags_are_written_as_xla_flags_takes_them():
    flags = {"--xla_a": "1e9", "xla_b": "True", "xla_c": "ALLGATHER,ALLREDUCE", "xla_d": "a b"}
    assert delivered("cuda", **flags).variables == {
        "XLA_FLAGS": '--xla_a=1000000000 --xla_b=true --xla_c=ALLGATHER,ALLREDUCE --xla_d="a b"'
    }


def test_a_tpu_takes_its_compilers_flags_as_options_and_others_at_start_up():
    found = delivered("tpu", xla_tpu_a="3", megascale_b="false")
    assert found.options == {"xla_tpu_a": 3}
    assert found.variables == {"LIBTPU_INIT_ARGS": "--megascale_b=false"}


@pytest.mark.parametrize("level", ["O1", "o1", "EFFORT_O1", 1, 19])
def test_a_level_is_an_option_in_any_spelling(level):
    found = delivered("cuda", optimization_level=level)
    assert (found.options, found.variables) == ({"optimization_level": 19}, {})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"optimization_level": "O7"}, "O0, O1, O2 or O3"),
        ({"memory_fitting_effort": "high"}, "needs a number"),
        ({"a b": 1}, "cannot read the flag `a b`"),
        ({PROFILE: "no-such.pbtxt"}, "no-such.pbtxt.*nothing to read"),
        ({PROFILE: __file__}, r"would ignore.*\.pbtxt"),
    ],
)
def test_refusals(flags, message):
    with pytest.raises(SettingError, match=message):
        delivered("cuda", **flags)


def test_a_profile_counts_by_its_content_and_not_its_place(tmp_path):
    def of(name, text):
        (tmp_path / name).write_text(text)
        return delivered("cuda", **{PROFILE: str(tmp_path / name)})

    assert of("a.pbtxt", "one") == of("b.pbtxt", "one") != of("a.pbtxt", "two")


def test_the_environment_is_read_as_xla_reads_it(monkeypatch):
    text = "--xla_a --xla_b=7\n--xla_c='x y' --xla_d= --xla_dump_to=/somewhere"
    monkeypatch.setenv("XLA_FLAGS", text)
    monkeypatch.delenv("LIBTPU_INIT_ARGS", raising=False)
    flags = {"xla_a": True, "xla_b": 7, "xla_c": "x y", "xla_d": ""}
    assert environment_flags() == {"XLA_FLAGS": flags}
