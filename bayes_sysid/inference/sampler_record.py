"""What the sampler measured, as `sample_stats` and the diagnostics show it.

Files of earlier releases hold filler numbers where nothing was measured. Every posterior is therefore read through
these two functions, whether it was fitted, imported or loaded.
"""

from dataclasses import replace

import numpy as np

from ..sampling.diagnostics import Diagnostics
from .sample import Sample

OF_ONE_STEP = ("acceptance_rate", "tree_depth", "step_size")


def measured_statistics(sample: Sample) -> dict[str, np.ndarray]:
    """Arrays (chains, draws). Those of a step of NUTS are NaN at a draw that had none.

    Our chains have no `energy`. Jumps move it freely, so its changes would hide the very faults that BFMI looks for.
    """
    found = dict(sample.statistics)
    if "jumped" not in found:  # another sampler's, or none
        return found
    if _is_exact(sample):
        return {}
    kept = {name: values for name, values in found.items() if name not in ("energy", *OF_ONE_STEP)}
    if "tree_depth" in found and (stepped := found["tree_depth"] > 0).any():
        kept |= {name: np.where(stepped, found[name], np.nan) for name in OF_ONE_STEP if name in found}
    return kept


def measured_diagnostics(sample: Sample) -> Diagnostics:
    """With the source of the draws, and with no count of divergences where no sampler kept one."""
    diagnostics, statistics = sample.diagnostics, sample.statistics
    if diagnostics.is_approximate:
        return diagnostics
    if _is_exact(sample):
        return replace(diagnostics, source="exact", divergences=None, transitions=0)
    if "diverging" not in statistics:
        return replace(diagnostics, source="unknown", divergences=None, transitions=0)
    if "jumped" in statistics and "n_steps" in statistics and not statistics["n_steps"].all():
        # Steps of NUTS are rarer than draws here, so no draw has two.
        return replace(diagnostics, transitions=int(np.count_nonzero(statistics["n_steps"])))
    return diagnostics


def _is_exact(sample: Sample) -> bool:
    """Whether the solver left the sampler no coordinate to move."""
    return not sample.proposal.means.shape[-1]
