import random

import pytest

import hlosim
from hlosim.sim.calibration.fitting import with_figures
from hlosim.sim.calibration.samples import TimedKernel, matmul_work
from hlosim.sim.calibration.thinning import thinned
from hlosim.sim.costs.roofline import roofline
from hlosim.sim.hardware.files import load_hardware


def sizes(count):
    chance = random.Random(0)
    return [[round(2 ** chance.uniform(6, 14)) for _ in "mnk"] for _ in range(count)]


def test_a_rare_type_is_kept_and_the_weights_add_up():
    types = ["bf16"] * 2000 + ["s8"] * 3
    samples = [TimedKernel(matmul_work(1, 8, 8, 8, x, x), n + 1) for n, x in enumerate(types)]
    kept = thinned(samples)
    assert len(kept) <= 400
    assert sum(each.work.matmuls[0].element_type == "s8" for each in kept) == 3
    assert sum(each.weight for each in kept) == pytest.approx(2003)


def test_a_long_table_gives_back_the_figures_that_made_it(tmp_path):
    true = {"chip.matmul_efficiency": 0.6, "chip.matmul_launch": 8e-6}
    chip = with_figures(load_hardware("h100"), true).chip
    rows = (
        f"{m},{n},{k},{roofline(matmul_work(1, m, n, k, 'bf16', 'bf16'), chip)[0]}\n"
        for m, n, k in sizes(1000)
    )
    (file := tmp_path / "matmuls.csv").write_text("m,n,k,seconds\n" + "".join(rows))
    fitted = hlosim.calibrate(file, "h100")
    assert {key: fitted.figures[key] for key in true} == pytest.approx(true, rel=0.01)
    assert fitted.errors["compute"].timings == 1000
