"""The Hammerstein-Wiener model as a user names it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...core.protocols import Dims, as_call
from ...core.structure import Blueprint, require_delays
from ...errors import DataError, set_fields
from ..named_priors import require_priors
from ..process.structure import ProcessModel
from ..recurrent.ranges import Range
from ..state_space.structure import MAX_POLES, StateSpace
from .chain import Chain
from .kinds import KINDS, Block, OwnBlock
from .linear_part import LinearPart
from .side import Side

WORDS = {"curve": "a curve", "saturation": "saturation", "dead_zone": "a dead zone", "backlash": "backlash"}


@dataclass(frozen=True, repr=False)
class HammersteinWiener(Blueprint):
    """A linear model with a nonlinear block before it, after it, or both.

    A block is "curve" for any smooth one, "saturation", "dead_zone", "backlash", or None. Your own is a pair
    `(function, priors)`, where `function(value, **parameters)` is written with `jax.numpy`, and `priors` is a dict from
    those parameters' names to NumPyro distributions.

    Parameters
    ----------
    linear
        A `ProcessModel`, or a `StateSpace`, which is taken in its output-error form.
    input
        The block on every input, or a list with one for each.
    output
        The same for the outputs.

    Notes
    -----
    A curve's parameter `curve` has its values at five levels. A saturation and a dead zone have `low` and `high`, and a
    backlash has a `width`. The names begin with the side, and with the channel's position if there are several, as in
    `input_1_width`. Blocks of your own that use the same name share that parameter. `bias` is what the linear part puts
    out while the inputs rest in the middle of their ranges.

    Doubling a curve and halving the gain would change nothing. So an input's curve passes the two ends of its range
    unchanged, which makes `gain` the average over that range, and an output's passes the two quarter points. A curve
    that ends where it began therefore needs a function of your own, which must fix its own scale. The other blocks have
    the slope 1 wherever they pass anything. A dead zone whose `low` lies above its `high` has the slope 2 between them,
    so a plant without one gives two edges that agree.

    A curve is a straight line plus a polynomial of degree 8, and on an input it goes on straight beyond the range. The
    ranges are the record's, widened to round numbers, and a certificate pays about 10 to 20 nats for each. Here
    `initial_state="zero"` says that the plant was steady at the first row.
    """

    linear: ProcessModel | StateSpace
    input: Any = "curve"
    output: Any = None

    def __post_init__(self) -> None:
        linear = self.linear
        if not isinstance(linear, ProcessModel | StateSpace) or linear.prior:
            raise ValueError(
                f"`linear` must be a bs.ProcessModel, or a bs.StateSpace without a `prior`, not {linear!r}."
            )
        if isinstance(linear, StateSpace) and linear.noise == "innovation":
            own_limit = None if linear.max_pole == MAX_POLES["innovation"] else linear.max_pole
            linear = replace(linear, noise="output", max_pole=own_limit)
        set_fields(self, linear=linear, input=_checked("input", self.input))
        set_fields(self, output=_checked("output", self.output))
        if not any((*_each(self.input), *_each(self.output))):
            raise ValueError("There is no block on any `input` or `output`. Give one, or fit `linear` alone.")

    def structure_for(self, dims: Dims) -> Chain:
        if not dims.nu:
            raise DataError("A Hammerstein-Wiener model needs an input. For a time series use bs.StateSpace.")
        require_delays(self.linear, dims)
        self.linear.check(dims)
        inputs, outputs = _side("input", self.input, dims.nu), _side("output", self.output, dims.ny)
        chain = Chain(dims, inputs, LinearPart(self.linear, dims), outputs, self)
        taken = {*chain.linear.priors(), *chain.linear.entries, "bias", "imbalance"}
        for name in taken & {*inputs.priors(), *outputs.priors()}:
            raise ValueError(f"The parameter name {name!r} is taken by the linear part. Change it.")
        _require_one_prior_each(
            [block for block in (*_each(self.input), *_each(self.output)) if _is_own(block)]
        )
        return chain

    @property
    def words(self) -> str:
        parts = []
        for place, blocks in (("before", self.input), ("after", self.output)):
            names = [WORDS[b] if isinstance(b, str) else "your own block" for b in _each(blocks) if b]
            if names:
                parts.append(f"{' and '.join(dict.fromkeys(names))} {place} it")
        return f"{self.linear.words}, with {' and '.join(parts)}"

    def __repr__(self) -> str:
        sides = [f"{side}={_shown(getattr(self, side))}" for side in ("input", "output")]
        return (
            f"HammersteinWiener(bs.{as_call(self.linear)}, {', '.join(sides if self.output else sides[:1])})"
        )


def _is_own(block: Any) -> bool:
    is_pair = isinstance(block, tuple | list) and len(block) == 2
    return is_pair and callable(block[0]) and isinstance(block[1], Mapping)


def _is_list(blocks: Any) -> bool:
    return isinstance(blocks, tuple | list) and not _is_own(blocks)


def _each(blocks: Any) -> tuple[Any, ...]:
    return blocks if _is_list(blocks) else (blocks,)


def _checked(side: str, blocks: Any) -> Any:
    """With tuples for lists, and with priors beside each function."""

    def one(block: Any) -> Any:
        if callable(block):
            return block, {}
        if _is_own(block):
            require_priors(block[1])
            return block[0], dict(block[1])
        if block is None or isinstance(block, str) and block in KINDS:
            return block
        raise ValueError(
            f"`{side}` must be one of {list(KINDS)}, None, a pair (function, priors), or a list of those, but has "
            f"{block!r}."
        )

    return tuple(map(one, blocks)) if _is_list(blocks) else one(blocks)


def _require_one_prior_each(blocks: list[Any]) -> None:
    """Blocks that use the same name share that parameter."""
    known: dict[str, Any] = {}
    for _, priors in blocks:
        for name, prior in priors.items():
            if known.setdefault(name, prior) is not prior:
                raise ValueError(
                    f"Two blocks have different priors for {name!r}. Rename one, or give both the same distribution "
                    "object, so that they share the parameter."
                )


def _side(name: str, blocks: Any, count: int) -> Side:
    """Its ranges are set once the record has been seen."""
    if _is_list(blocks) and len(blocks) != count:
        raise DataError(
            f"`{name}` has {len(blocks)} blocks, but the record has {count} {name}s. Give one for each, or one for all."
        )

    def made(block: Any) -> Block:
        place = Range(-1.0, 1.0), name == "output"
        if _is_own(block):
            return OwnBlock(*place, OwnBlock.traced(*block), block[1])
        return KINDS.get(block, Block)(*place)

    return Side(name, tuple(map(made, blocks if _is_list(blocks) else [blocks] * count)))


def _shown(blocks: Any) -> str:
    if _is_list(blocks):
        return f"[{', '.join(map(_shown, blocks))}]"
    if _is_own(blocks):
        name = getattr(blocks[0], "__name__", "function")
        return f"({name}, priors)" if blocks[1] else name
    return f'"{blocks}"' if blocks else "None"
