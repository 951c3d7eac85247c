"""NumPyro's own NUTS on a `LogDensity`, with no jumps and none of this package's changes to its steps."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import NUTS
from numpyro.infer.util import ParamInfo

from ..errors import require_count, require_flag, require_number
from ..runtime.batches import BATCH
from ..runtime.programs import compiled
from ..runtime.threads import checkpoint
from ..runtime.waiting import time_is_up
from .density import LogDensity, objective, typical_offset

FEWEST_DRAWS = 8  # that a chain returns after its time has run out
STATISTICS = ("lp", "acceptance_rate", "diverging", "n_steps", "step_size", "energy")
CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "num_warmup": partial(require_count, least=0, most=10**6),
    "max_tree_depth": partial(require_count, least=1, most=15),
    "target_accept_prob": partial(require_number, below=1),
    "step_size": require_number,
    **dict.fromkeys(
        (
            "dense_mass",
            "adapt_step_size",
            "adapt_mass_matrix",
            "regularize_mass_matrix",
            "find_heuristic_step_size",
        ),
        require_flag,
    ),
}


class NutsOptions(NamedTuple):
    """`kernel` has the arguments of `numpyro.infer.NUTS`."""

    num_warmup: int = 500
    kernel: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, given: Any) -> "NutsOptions":
        if not isinstance(given, Mapping) or given.keys() - CHECKS.keys():
            raise ValueError(
                f"`sampler_options` must be a dict with some of {', '.join(CHECKS)}, but is {given!r}."
            )
        checked = {name: CHECKS[name](name, given[name]) for name in sorted(given)}
        return cls(checked.pop("num_warmup", cls().num_warmup), tuple(checked.items()))


class Frame(NamedTuple):
    """The chain moves z, where x = centre + factor @ z, and starts with a standard normal z."""

    centre: np.ndarray
    factor: np.ndarray


def run_nuts(
    density: LogDensity,
    frame: Frame,
    options: NutsOptions,
    draws: int,
    rng: np.random.Generator,
    report: Callable[[int], Any],
    most_steps: float = math.inf,
) -> np.ndarray | None:
    """One chain. It has a row for each iteration, warm-up included, with x and then the `STATISTICS`.

    It is cut short if time runs out, and is None if it needs over `most_steps` gradients.
    """
    key = rng.integers(2**32, size=2, dtype=np.uint32)
    state = _first_state(options, density, frame, _start(density, frame, rng), key)
    pieces, done, size, total = [], 0, 1, options.num_warmup + draws
    while done < total and (done < FEWEST_DRAWS or not time_is_up()):
        checkpoint()
        size, began = min(size, total - done), time.perf_counter()
        state, table = _advance(options, density, frame, state, size)
        pieces.append(np.asarray(table)[:size])
        most_steps -= pieces[-1][:, density.size + STATISTICS.index("n_steps")].sum()
        if most_steps < 0:
            return None
        report(size)
        done += size  # calls of about half a second keep Ctrl-C and the progress bar alive
        size = int(np.clip(0.5 * size / (time.perf_counter() - began), 1, min(4 * size, BATCH)))
    return np.concatenate(pieces)


def _start(density: LogDensity, frame: Frame, rng: np.random.Generator) -> ParamInfo:
    z = rng.standard_normal(density.size)
    z *= typical_offset(density, frame.centre, frame.factor @ z)[0]
    value, gradient = objective(density)(frame.centre + frame.factor @ z)
    return ParamInfo(z, np.asarray(value), gradient @ frame.factor)


def _kernel(
    options: NutsOptions, density: LogDensity, frame: Frame, start: ParamInfo, key: Any
) -> tuple[NUTS, Any]:
    kernel = NUTS(
        potential_fn=lambda z: density.potential(frame.centre + frame.factor @ z), **dict(options.kernel)
    )
    return kernel, kernel.init(key, options.num_warmup, start, (), {})


@partial(compiled, static=1)
def _first_state(options: NutsOptions, density: LogDensity, frame: Frame, start: ParamInfo, key: Any) -> Any:
    return _kernel(options, density, frame, start, key)[1]


@partial(compiled, static=1)
def _advance(
    options: NutsOptions, density: LogDensity, frame: Frame, state: Any, count: Any
) -> tuple[Any, jax.Array]:
    # A kernel can sample only after its `init`, though the state that this gives is not needed.
    here = ParamInfo(state.z, state.potential_energy, state.z_grad)
    kernel = _kernel(options, density, frame, here, state.rng_key)[0]

    def iterate(index: Any, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
        step_size, now = carry[0].adapt_state.step_size, kernel.sample(carry[0], (), {})
        measured = -now.potential_energy, now.accept_prob, now.diverging, now.num_steps, step_size, now.energy
        return now, carry[1].at[index].set(jnp.hstack([frame.centre + frame.factor @ now.z, *measured]))

    return jax.lax.fori_loop(0, count, iterate, (state, jnp.zeros((BATCH, density.size + len(STATISTICS)))))
