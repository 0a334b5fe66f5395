"""Factorisations and solves in every spelling, against the textbook's counts."""

import pytest
from pytest import approx

import hlosim
from support import module_of

N, M = 1024, 4096


def simulated(operands, call, hardware="a100:1"):
    lines = [f"p{number} = {shape} parameter({number})" for number, shape in enumerate(operands)]
    names = ", ".join(f"p{number}" for number in range(len(operands)))
    return hlosim.simulate(
        module_of("\n".join([*lines, f"y = {call.replace('@', names)}"])), hardware
    )


def library(target, operands, config="{}", hardware="a100:1"):
    call = f'({operands[0]}, s32[]) custom-call(@), custom_call_target="{target}"'
    return simulated(operands, f"{call}, backend_config={config}", hardware)


SQUARE, TALL = f"f32[{N},{N}]", f"f32[{M},{N}]"
SPELLINGS = [
    ("cusolver_potrf_ffi hipsolver_potrf_ffi lapack_spotrf_ffi __cusolver$cholesky Cholesky", [SQUARE], N**3 / 3),
    ("cusolver_getrf_ffi cublas_getrf_batched_ffi lapack_zgetrf_ffi LuDecomposition", [SQUARE], 2 / 3 * N**3),
    ("hipsolver_getrf_ffi", [TALL], M * N**2 - N**3 / 3),
    ("cusolver_geqrf_ffi hipblas_geqrf_batched lapack_dgeqp3_ffi Qr", [TALL], 2 * M * N**2 - 2 / 3 * N**3),
    ("cusolver_orgqr_ffi lapack_cungqr_ffi ProductOfElementaryHouseholderReflectors", [SQUARE, f"f32[{N}]"], 4 / 3 * N**3),
    ("cusolver_orgqr_ffi", [SQUARE, "f32[8]"], 4 * (N**2 * 8 - N * 8**2 + 8**3 / 3)),
    ("cusolver_ormqr_ffi", [TALL, f"f32[{N}]", f"f32[{M},16]"], 2 * 16 * N * (2 * M - N)),
    ("cusolver_syevd_ffi cusolver_syevj lapack_ssyevd_ffi lapack_cheevd_ffi Eigh", [SQUARE], 14 / 3 * N**3),
    ("cusolver_sytrd_ffi", [SQUARE], 4 / 3 * N**3),
    ("cusolver_gesvd_ffi cusolver_gesvdj_ffi lapack_sgesdd_ffi", [TALL], 6 * M * N**2 + 20 * N**3),
    ("cusolver_geev_ffi lapack_sgeev_ffi cuhybrid_eig_real", [SQUARE], 25 * N**3),
    ("__cublas$triangularSolve lapack_strsm_ffi blas_strsm", [SQUARE, f"f32[{N},{M}]"], N**2 * M),
    ("cusolver_syrk_ffi", [TALL, SQUARE], N**2 * M),
]  # fmt: skip


@pytest.mark.parametrize(
    ("target", "operands", "flops"),
    [(target, *rest) for targets, *rest in SPELLINGS for target in targets.split()],
)
def test_a_library_call_alone_and_in_a_batch(target, operands, flops):
    result = library(target, operands)
    assert result.flops == approx(flops)
    assert result.step_seconds_range[0] > 0.8 * flops / 19.5e12
    assert not result.uncosted
    batched = [shape.replace("[", "[2,3,") for shape in operands]
    assert library(target, batched).flops == approx(6 * flops)


@pytest.mark.parametrize("hardware", ["h100:1", "v5e:1"])
@pytest.mark.parametrize(
    ("operands", "call", "flops"),
    [
        ([SQUARE], f"{SQUARE} cholesky(@), lower=true", N**3 / 3),
        ([SQUARE, f"f32[{N},8]"], f"f32[{N},8] triangular-solve(@), left_side=true", 8 * N**2),
        ([SQUARE, TALL], f"{TALL} triangular-solve(@)", M * N**2),
    ],
)
def test_an_opcode(operands, call, flops, hardware):
    result = simulated(operands, call, hardware)
    assert result.flops == approx(flops)
    assert result.costliest[0].kind == "linear algebra"


@pytest.mark.parametrize("config", ["{compute_uv = false}", "{mode = 78 : ui8}"])
def test_singular_values_alone_cost_less(config):
    assert library("cusolver_gesvd_ffi", [SQUARE], config).flops == approx(8 / 3 * N**3)


def test_the_timed_lu_is_in_the_range():
    result = library("cusolver_getrf_ffi", ["f32[4096,4096]"])
    low, high = result.step_seconds_range
    assert low < 0.044 / 2 < result.step_seconds < 0.044 * 2 < high


@pytest.mark.parametrize(
    ("element_type", "peak"), [("f32", 67e12), ("f64", 67e12), ("c64", 67e12 / 4)]
)
def test_a_large_solve_is_bound_by_the_peak_of_its_type(element_type, peak):
    matrix = f"{element_type}[32768,32768]"
    result = simulated([matrix] * 2, f"{matrix} triangular-solve(@), left_side=true", "h100:1")
    assert 1 < result.step_seconds / (32768**3 / peak) < 2


def test_small_matrices_are_factorised_side_by_side_but_large_svds_in_turn():
    def growth(target, order):
        one, many = (library(target, [f"f32[{n},{order},{order}]"]).step_seconds for n in (1, 100))
        return many / one

    assert growth("cusolver_getrf_ffi", 64) < 1.5
    assert growth("cusolver_gesvdj_ffi", 32) < 1.5
    assert growth("cusolver_gesvdj_ffi", 64) == approx(100, rel=0.02)


def test_an_empty_matrix_costs_nothing():
    assert library("cusolver_getrf_ffi", ["f32[0,8,8]"]).flops == 0
