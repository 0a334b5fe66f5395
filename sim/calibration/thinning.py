"""A few hundred matmuls that stand for thousands, since a fit predicts each hundreds of times."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hlosim.sim.calibration.samples import Sample, TimedKernel

_MOST_FITTED = 400


def thinned(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Keep matmuls of every type and time, with the same weight in all. Other timings all stay."""
    by_type: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        if not isinstance(sample, TimedKernel) or not sample.work.matmuls:
            return samples
        by_type[sample.work.matmuls[0].element_type].append(sample)
    if len(samples) <= _MOST_FITTED:
        return samples
    count = _MOST_FITTED // len(by_type)
    return [sample for alike in by_type.values() for sample in _evenly_spaced(alike, count)]


def _evenly_spaced(samples: list[Sample], count: int) -> list[Sample]:
    """Cut the timings, by time, into parts of equal weight. The middle of each stands for it."""
    ranked = sorted(samples, key=lambda sample: sample.seconds)
    ends = np.cumsum([sample.weight for sample in ranked])
    part = float(ends[-1]) / count
    middles = Counter(np.searchsorted(ends, (np.arange(count) + 0.5) * part).tolist())
    return [replace(ranked[place], weight=parts * part) for place, parts in middles.items()]
