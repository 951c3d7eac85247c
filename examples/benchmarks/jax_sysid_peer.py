"""Fit jax-sysid's residual recurrent network: python jax_sysid_peer.py RECORDS.npz RUNS.npz STATES SEED

It needs an old JAX, so it runs in an environment of its own. The form and the optimisers' settings are those that
its manual suggests, with feedthrough and 16 units.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax_sysid.models import Model

UNITS, EPOCHS = 16, 1000


def layer(weights: list[jax.Array], x: jax.Array, u: jax.Array) -> jax.Array:
    linear, inner, shifts, outer, bias = weights
    z = jnp.concatenate([x, u])
    return linear @ z + outer @ jax.nn.sigmoid(inner @ z + shifts) + bias


def first_weights(size: int, states: int, rng: np.random.Generator) -> list[np.ndarray]:
    linear, inner = 0.1 * rng.normal(size=(size, states + 1)), 0.3 * rng.normal(size=(UNITS, states + 1))
    return [linear, inner, np.zeros(UNITS), 0.1 * rng.normal(size=(size, UNITS)), np.zeros(size)]


def main(source: str, target: str, states: int, seed: int) -> None:
    """The records are tables with the columns y and u, and a test's y is NaN where it is scored."""
    records, rng = np.load(source), np.random.default_rng(seed)
    train, tests = (
        [records[name] for name in records if name.startswith(part)] for part in ("train", "test")
    )
    mean, scale = np.vstack(train).mean(axis=0), np.vstack(train).std(axis=0)
    train, tests = ([(own - mean) / scale for own in part] for part in (train, tests))

    model = Model(
        states,
        1,
        1,
        state_fcn=jax.jit(lambda x, u, params: layer(params[:5], x, u)),
        output_fcn=jax.jit(lambda x, u, params: layer(params[5:], x, u)),
    )
    weights = first_weights(states, states, rng) + first_weights(1, states, rng)
    weights[0][:, :states] = 0.5 * np.eye(states)
    model.init(params=weights)
    model.loss(rho_x0=1e-4, rho_th=1e-4)
    model.optimization(adam_epochs=EPOCHS, lbfgs_epochs=EPOCHS, iprint=-1)
    outputs, inputs = [own[:, :1] for own in train], [own[:, 1:] for own in train]
    model.fit(*((outputs, inputs) if len(train) > 1 else (outputs[0], inputs[0])))

    runs = []
    for test in tests:
        shown = test[np.isfinite(test[:, 0])]
        start = model.learn_x0(shown[:, 1:], shown[:, :1], RTS_epochs=10, verbosity=False)
        runs.append(mean[0] + scale[0] * np.asarray(model.predict(start, test[:, 1:])[0]))
    np.savez(target, *runs)


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
