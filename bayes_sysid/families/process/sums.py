"""The quadratic loss of a process model. Each of its columns belongs to one output, and is filtered only there."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...core.disturbance import plant_and_noise
from ...lti.blocks import filter_in_blocks
from ...lti.system import System
from .rows import ProcessRows


class ProcessSums(NamedTuple):
    rows: ProcessRows

    def gram(self, template: Any, whitener: jax.Array) -> jax.Array:
        """`template` is the process model's own, or a `Cascade` with its disturbance."""
        rows, ny, size = self.rows, len(whitener), len(self.rows.outputs)
        plant, noise = plant_and_noise(template)
        columns, outputs = jnp.vstack([-rows.regressors(plant), rows.y]), np.r_[rows.outputs, :ny]
        entries = np.r_[:size, [size] * ny]  # of the vector. All outputs share its 1
        if noise is not None:
            columns, outputs, entries = self._filtered(noise, columns, outputs, entries)
        merge = jnp.asarray(np.eye(entries.max() + 1)[entries])
        return merge.T @ (columns @ columns.T * (whitener.T @ whitener)[outputs][:, outputs]) @ merge

    def _filtered(
        self, noise: System, columns: jax.Array, outputs: np.ndarray, entries: np.ndarray
    ) -> tuple[jax.Array, np.ndarray, np.ndarray]:
        """Output by output, and with a further column for each entry of each record's state of the noise filter."""
        owner, (states, ny), found = self.rows.owner, noise.B.shape, []
        added = entries.max() + 1 + np.arange(len(owner) * states).reshape(len(owner), ny, -1)
        for i, own in enumerate(np.split(np.arange(states), ny)):
            whitening = System(noise.A[own][:, own], noise.B[own, i], -noise.C[i, own][None], jnp.ones(1))
            errors, free = filter_in_blocks(whitening, columns[outputs == i], self.rows.first)
            table = jnp.vstack([errors[0] * owner.sum(axis=0)[None], *(owner[:, None] * free)])
            found.append((table, np.full(len(table), i), np.r_[entries[outputs == i], added[:, i].ravel()]))
        tables, owners, places = zip(*found, strict=True)
        return jnp.vstack(tables), np.concatenate(owners), np.concatenate(places)
