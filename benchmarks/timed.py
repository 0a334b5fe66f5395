"""Whole programs against their own timed runs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import hlosim
from measurements import module
from rows import Comparison

SCATTER = {"input_scatter_fusion": "51.5 ms"}
"""MaxText's scatter-add as it was measured. Its time depends on indices that the trace lacks."""
LLAMA_SECONDS = 4.267
"""The profiled step, as its author's page gives it."""


def comparisons(folder: Path) -> Iterator[Comparison]:
    for case in (_maxtext, _llama, _host_offload, _resnet, _all_reduce):
        yield from case(folder / "timed")


def _maxtext(timed: Path) -> Iterator[Comparison]:
    folder, title = timed / "maxtext_fsdp4_h100", "MaxText FSDP step, 4 x H100"
    steps = pd.read_csv(folder / "steps.csv").query("step > 0")  # step 0 is warm-up
    seconds = steps.groupby("step")["step_seconds"].max().median()
    program = module(folder / "after_optimizations.hlo.gz")
    given = hlosim.simulate(program, "h100:1x4", costs=SCATTER)
    yield Comparison.of_steps(f"{title}, its scatter given", [(given, seconds)], {"worst": 6})
    # That is its mean. It takes 22 to 68 ms, and every device waits for the slowest.
    rows = pd.read_csv(folder / "instructions.csv.gz").query("step > 0 and instruction in @SCATTER")
    slowest = dict.fromkeys(SCATTER, float(rows.groupby("step")["seconds"].max().median()))
    given = hlosim.simulate(program, "h100:1x4", costs=slowest)
    title_given = f"{title}, the slowest device's scatter given"
    yield Comparison.of_steps(title_given, [(given, seconds)], {"worst": 6})
    alone = hlosim.simulate(program, "h100:1x4")
    yield Comparison.of_steps(f"{title}, nothing given", [(alone, seconds)], {})


def _llama(timed: Path) -> Iterator[Comparison]:
    program = module(timed / "llama3_8b_fsdp8_v6e" / "after_optimizations.hlo.gz")
    yield Comparison.of_steps(
        "Llama 3 8B FSDP step, 8 x v6e, nothing fitted to its profile",
        [(hlosim.simulate(program, "v6e:8"), LLAMA_SECONDS)],
        {"worst": 10},
    )


def _host_offload(timed: Path) -> Iterator[Comparison]:
    folder = timed / "host_offload_v6e"
    seconds = pd.read_csv(folder / "instructions.csv.gz").query("line == 'module'")["seconds"]
    result = hlosim.simulate(module(folder / "after_optimizations.hlo.gz"), "v6e:1")
    yield Comparison.of_steps(
        "Host offload, v6e (host rate fitted to its first copy)",
        [(result, seconds.median())],
        {"worst": 5},
    )


def _resnet(timed: Path) -> Iterator[Comparison]:
    rows = pd.read_csv(timed / "hespas_steps.csv")
    (seconds,) = rows.query("system == 'A100_40GB_4GPU' and workload == 'resnet50'")["step_seconds"]
    program = module(timed / "hespas_resnet50" / "train_4_devices_1024_batch.hlo.gz")
    result = hlosim.simulate(program, "a100-40gb:1x4")
    yield Comparison.of_steps("ResNet-50, 4 x A100", [(result, seconds)], {"worst": 12})


def _all_reduce(timed: Path) -> Iterator[Comparison]:
    folder = timed / "allreduce_mi300x"
    steps = [
        (hlosim.simulate(module(folder / name), "mi300x:1x8"), seconds)
        for name, seconds in pd.read_csv(folder / "times.csv").itertuples(index=False)
    ]
    # These times are the host's. The source does not give their dispatch, and the preset has none.
    title = "All-reduce program, 8 x MI300X"
    yield Comparison.of_steps(f"{title}, timed with dispatch, predicted without", steps, {})
    sweep = pd.read_csv(timed / "rccl_mi300x.csv").query("collective == 'all_reduce' and gpus == 8")
    pairs = [
        (each.seconds, np.interp(each.bytes, sweep["size_bytes_as_stated"], sweep["seconds"]))
        for each in (result.collectives["all-reduce"] for result, _ in steps)
    ]
    title += ", dispatch aside: its all-reduce against RCCL's kernel (links fitted to that sweep)"
    yield Comparison(title, pairs, {"worst": 12})
