"""The module that is read is the one that matters, in today's spelling."""

import hlosim
from support import FAULTS, opcodes


def test_the_program_wins_over_a_longer_helper_in_a_log_and_in_a_dump(tmp_path):
    assert hlosim.load(FAULTS / "two_programs.log").name == "jit_layer"
    text = (
        (FAULTS / "two_programs.log").read_text().replace("I0105 10:00:00.01 12 dump.cc:40] ", "")
    )
    for number, module in enumerate(text.split("HloModule")[1:]):
        (tmp_path / f"module_{number}.after_optimizations.txt").write_text(f"HloModule{module}")
    assert hlosim.load(tmp_path).name == "jit_layer"


def test_a_tpu_dump_gives_its_partitioned_module():
    assert "after_tpu-spmd-partitioning" in hlosim.load(FAULTS / "tpu_dump").source


def test_cross_replica_sum_is_an_all_reduce():
    module = hlosim.load(FAULTS / "old_collective.hlo")
    assert opcodes(module)["all-reduce"] == 1
    assert hlosim.simulate(module, "v4").devices == 8
