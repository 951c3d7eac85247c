"""Making a `Model` with delays, and one model from another."""

from typing import Any

import numpy as np

from ..data.channels import Channels, Order, default_names
from ..errors import set_fields
from .arrays import as_array
from .continuous import ContinuousModel
from .delays import SHORT_LINE, Delayed
from .model import Model


def with_delays(core: Model, rows: np.ndarray, units: Any = 1.0, **fields: Any) -> Model:
    """`core` reads copies of the inputs that are `rows` (copies, nu) late. `fields` replace those of `core`.

    The states that remember an input count it in its `units`.
    """
    delayed = Delayed(core.delayed.system, np.asarray(rows, int))
    model = core._changed(delayed=delayed, _units=units * np.ones(rows.shape[1]), **fields)
    # The draws of a process model differ in their delays, and are all treated alike.
    is_long = delayed.line_length > (0 if model.continuous else SHORT_LINE)
    return model if is_long else model._with_delays_as_states()


def as_estimate(
    core: Model,
    rows: np.ndarray,
    input_scale: Any,
    u_offset: np.ndarray,
    channels: Channels,
    disturbance_states: int = 0,
    continuous: ContinuousModel | None = None,
) -> Model:
    """The same as a fit's model, for records with these `channels`. The disturbance's states come first."""
    return with_delays(
        core,
        rows,
        input_scale,
        dt=channels.dt,
        u_offset=as_array("u_offset", u_offset),
        output_names=channels.outputs,
        input_names=channels.inputs,
        estimated=True,
        continuous=continuous,
        _clock=channels.clock,
        _disturbance_states=disturbance_states,
    )


def in_order(model: Model, order: Order) -> Model:
    """With its channels in that `order`. It has no names and no sampling time, since those have been matched."""
    (A, B, C, D), rows = model.delayed
    y, u = order
    copies = (model.nu * np.arange(len(rows))[:, None] + np.arange(model.nu)[u]).ravel()
    noise_cov = None if model.noise_cov is None else model.noise_cov[y][:, y]
    core = Model(
        A,
        B[:, copies],
        C[y],
        D[y][:, copies],
        model._K[:, y],
        y_offset=model.y_offset[y],
        noise_cov=noise_cov,
    )
    return with_delays(
        core,
        rows[:, u],
        model._units[u],
        u_offset=as_array("u_offset", model.u_offset[u]),
        input_names=default_names("input", model.nu),
        continuous=model.continuous and model.continuous.in_order(order),
        _disturbance_states=model._disturbance_states,
        fitted_to=model.fitted_to,
    )


def share_dynamics(model: Model, first: Model) -> None:
    """Let a model that was just made use the A of `first`, if they are equal. An FIR model's is large."""
    system, A = model.delayed.system, first.delayed.system.A
    if np.array_equal(system.A, A):
        set_fields(model, delayed=model.delayed._replace(system=system._replace(A=A)))
