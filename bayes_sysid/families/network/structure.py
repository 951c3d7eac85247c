"""The nonlinear state-space model as a user names it."""

from dataclasses import KW_ONLY, dataclass

from ...core.protocols import Dims
from ...core.structure import Blueprint, Delay, checked_delay, require_delays
from ...errors import DataError, require_count, require_flag, set_fields
from .network import Network

MAX_ORDER, MAX_SIGNALS, MAX_UNITS = 12, 8, 32
MAX_PARAMETERS = 1500


@dataclass(frozen=True)
class NonlinearStateSpace(Blueprint):
    """A stable linear state-space model plus a small, bounded network, which the prior shrinks to zero.

    The network reads a few learned combinations of the states and the inputs, and bends each into curves of its own.
    Those act on the next state and on the outputs.

    Parameters
    ----------
    order
        The number of states.
    signals
        The number of those combinations.
    units
        The number of tanh units on each. Every signal has a square and a cube as well.
    feedthrough
        Whether an input may act on the outputs of the same row. Turn it off if a controller sets it from them.
    delay
        Samples of dead time on every input, or a list with one for each.

    Notes
    -----
    Two signals with two units suit smooth plants, and one signal with eight suits one sharp bend. No parameter means
    anything alone. The draws come in equal shares from Gaussians about up to six fits, and `sampler="nuts"` runs chains
    instead, which takes far longer. In `mep()`, a run that lies far from the others at a row is first moved in towards
    them. There may be 1,500 parameters, and their number times the outputs' values may be 2.5e7.
    """

    order: int = 2
    _: KW_ONLY
    signals: int = 2
    units: int = 2
    feedthrough: bool = True
    delay: Delay = 0

    def __post_init__(self) -> None:
        set_fields(
            self,
            order=require_count("order", self.order, 1, MAX_ORDER),
            signals=require_count("signals", self.signals, 1, MAX_SIGNALS),
            units=require_count("units", self.units, 1, MAX_UNITS),
            feedthrough=require_flag("feedthrough", self.feedthrough),
            delay=checked_delay(self.delay),
        )

    def structure_for(self, dims: Dims) -> Network:
        if not dims.nu:
            raise DataError(
                "A nonlinear state-space model needs an input. For a time series use bs.KernelRegression."
            )
        network = Network(dims, self)
        require_delays(network, dims)
        if network.parameter_count > MAX_PARAMETERS:
            raise DataError(
                f"{self} has {network.parameter_count:,} parameters for these channels, and the limit is "
                f"{MAX_PARAMETERS:,}. Use a lower order, or fewer `signals` or `units`."
            )
        return network

    @property
    def words(self) -> str:
        signals = "one signal" if self.signals == 1 else f"{self.signals} signals"
        delay = f" and a delay of {self.delay}" if self.delay else ""
        return f"a nonlinear state-space model of order {self.order}{delay}, with curves on {signals}"
