"""Gathers and scatters on a TPU, which follows indices one at a time."""

import pytest
from pytest import approx

import hlosim
from support import FAULTS, module_of


def gather(rows, width, hardware):
    module = module_of(
        f"""table = bf16[32768,128] parameter(0)
        places = s32[{rows},1] parameter(1)
        y = bf16[{rows},{width}] gather(table, places), offset_dims={{1}}, collapsed_slice_dims={{0}}, start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,{width}}}"""
    )
    return hlosim.simulate(module, hardware)


def test_short_rows_take_as_long_as_they_did_in_vllm():
    assert gather(1024, 128, "7x:1").step_seconds == approx(8e-6, rel=0.25)


def test_a_gather_of_single_elements_is_bound_by_its_indices_on_a_tpu_alone():
    assert gather(2**22, 1, "v5e:1").step_seconds == approx(2**22 * 6e-9, rel=0.1)
    assert gather(2**22, 1, "h100:1").step_seconds < 1e-4


@pytest.mark.parametrize("preset", ["v4", "v5p", "v6e"])
def test_the_range_of_a_scatter_over_a_vocabulary_holds_what_vllm_gained_without_it(preset):
    low, high = hlosim.simulate(
        hlosim.load(FAULTS / "unsort_rows.hlo"), f"{preset}:1"
    ).step_seconds_range
    assert 0.02 < low < 0.495 < high


def test_a_scatter_of_rows_pays_for_each_row_and_not_for_each_element():
    module = module_of(
        """table = f32[32768,128] parameter(0)
        places = s32[32768,1] parameter(1)
        rows = f32[32768,128] parameter(2)
        y = f32[32768,128] scatter(table, places, rows), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum"""
    )
    assert hlosim.simulate(module, "v6e:1").step_seconds == approx(32768 * 2 * 6e-9, rel=0.25)
