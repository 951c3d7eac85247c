"""The charts of an atlas for a state-space model: echelon forms about many centres."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..runtime.batches import map_rows
from .straightened import Straightened

WIDEST_OFFSET = 0.8
GROUP = 64  # charts that are searched at once, so that any number of them shares one compilation


class Charts(NamedTuple):
    densities: tuple[Straightened, ...]
    first: (
        Straightened  # all share its coordinates for the noise. If it has no echelon form, all are the same
    )

    @property
    def widest(self) -> np.ndarray:
        widest = self.first.solver.widest
        if self.first.echelon:
            widest[self.first.sites[self.first.chart.site].place] = WIDEST_OFFSET
        return widest

    def with_centre(self, x: np.ndarray) -> Self:
        centred = self.first.centred_at(x) if self.first.echelon else None
        return self._replace(densities=(*self.densities, centred or self.first))

    def mapped(self, k: int, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.densities[k].mapped(z)

    def potentials(self, x: np.ndarray) -> np.ndarray:
        return self.first.solver.potentials(x)

    def located(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, count = self.first, len(self.densities)
        z = np.tile(replace(first, echelon=None).straight(x), (count, 1, 1))
        if not first.echelon:
            return z, np.zeros((count, len(x)))
        echelons: list[Any] = [density.echelon for density in self.densities] + [first.echelon] * (
            -count % GROUP
        )
        groups = [
            map_rows(
                type(first.echelon).located,
                type(first.echelon)(*map(np.array, zip(*echelons[k : k + GROUP], strict=True))),
                first.poles(x),
            )
            for k in range(0, count, GROUP)
        ]
        offsets, stretch = (np.hstack(part)[:, :count].swapaxes(0, 1) for part in zip(*groups, strict=True))
        z[..., first.sites[first.chart.site].place] = offsets.reshape(count, len(x), -1)
        return z, stretch
