"""One draw of a Hammerstein-Wiener model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from ...core.nonlinear_model import Curve
from ...core.structure import Units
from ...lti.delays import Delayed
from ...lti.model import Model
from ...lti.predictors import as_predictor, cascade
from ...lti.system import System
from ...runtime.programs import compiled
from ...runtime.threads import float64
from ..recurrent.model import PredictorModel

POINTS = 201  # of a curve


@dataclass(frozen=True, eq=False, repr=False)
class BlockModel(PredictorModel):
    """Its `params` are the blocks' parameters, and the linear part's gains and times."""

    _times: Any = None  # that part's, if it is a process model

    @float64
    def curves(self) -> list[Curve]:
        """Each block's result against its argument. Backlash has one branch for rising and one for falling."""
        chain, found = self._structure, []
        for side, names in ((chain.inputs, self.channels.inputs), (chain.outputs, self.channels.outputs)):
            levels = side.middles + side.halves * np.linspace(-1, 1, POINTS)[:, None]
            constants = self._constants[f"{side.name}s"]
            values = np.asarray(_values(side, constants, levels))
            for k, block in enumerate(side.blocks):
                if block.names or block.has_own_names:
                    shifts = constants[k]["width"] * np.array([[-0.5], [0.5]]) if block.has_play else [[0.0]]
                    found.append(Curve(side.name, names[k], levels[:, k], values[:, k] + shifts))
        return found

    def _small_moves(self, u: np.ndarray) -> Model:
        """The linear part times the blocks' slopes. A small move has to take up any play first, which is left out."""
        chain, constants = self._structure, self._constants
        y, after, before = jax.tree.map(np.asarray, _at_rest(chain, constants, u))
        rows, columns = (
            after * chain.outputs.halves,
            np.tile(before / chain.inputs.halves, chain.linear.copies),
        )
        A, B, C, D = (constants[name] for name in "ABCD")
        plant = System(A, B * columns, rows[:, None] * C, rows[:, None] * D * columns)
        predictor = Delayed(cascade(as_predictor(plant), self._filter), constants["delays"])
        units = Units(chain.dims, chain.scaling, self.channels)
        if form := chain.linear.in_continuous_time(self._times, self.params, units):
            form = replace(form, numerators=form.numerators * np.outer(after, before)[..., None])
        return self._as_model(predictor, y + self.y_offset, u, form)


@partial(compiled, static=1)
def _values(side: Any, constants: Any, levels: Any) -> jax.Array:
    return side.values(constants, levels)


@compiled
def _at_rest(chain: Any, constants: Any, u: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    return chain.at_rest(constants, u)
