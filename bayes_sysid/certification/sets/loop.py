"""What a confidence set says about a control loop, in words."""

import math
import textwrap
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ..certificate import WIDTH, plain


class LoopFinding(NamedTuple):
    """`fault` is None for a stable loop, or a key of `advice`. `angle` is where it fails, or where it peaks."""

    fault: str | None
    angle: float = math.nan
    peak: float = math.inf
    excess: float = math.inf  # how many times narrower the set would have to be


@dataclass(frozen=True, kw_only=True, repr=False)
class LoopCertificate:
    """The result of `ConfidenceSet.certify_loop`.

    `stable` says that every plant in the set is stable under the controller. False means "not shown".
    `peak_sensitivity` then bounds the largest gain from an output disturbance to the output, and `frequency` is
    where it peaks. Otherwise the peak is infinite, `frequency` is where the test fails, and `advice` says what
    would help. Frequencies are in radians per unit of time. A result that is not `exact` comes from a search. It is
    a `guarantee` if it is exact, and the set rests on no estimate and has no `warnings`.
    """

    stable: bool
    peak_sensitivity: float
    exact: bool
    guarantee: bool
    confidence: float
    frequency: float | None
    advice: str
    assumed: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def statement(self) -> str:
        """The claim in words."""
        level, peak = f"{100 * self.confidence:.10g}%", f"{self.peak_sensitivity:.4g}"
        if not self.stable:
            return f"Stability is NOT SHOWN{'' if self.exact else ' (numerical)'}. {self.advice}"
        if self.guarantee:
            return f"With probability at least {level}, the loop is stable and its peak sensitivity is at most {peak}."
        if not self.exact:
            return (
                f"A search of the {level} set found no unstable loop, and peak sensitivities up to {peak}. This is "
                "numerical and no guarantee, since a search can miss a plant. For a proof, give the set a `memory`."
            )
        return (
            f"This is an estimate, not a guarantee: every plant in the nominal {level} set gives a stable loop, "
            f"with peak sensitivities up to {peak}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        return plain(asdict(self) | {"statement": self.statement})

    def __repr__(self) -> str:
        lines = [self.statement, *(f"WARNING: {text}" for text in self.warnings)]
        lines += [f"Assumed: {' '.join(self.assumed)}"] if self.stable else []
        return "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="  ") for line in lines)


def advice(finding: LoopFinding, frequency: str) -> str:
    """`frequency` is the finding's, with its unit."""
    if finding.fault == "wide":
        return (
            f"Near {frequency} the set is too wide to rule out an unstable loop. It would have to be about "
            f"{finding.excess:.2g} times narrower there, which takes {finding.excess**2:.2g} times the rows or the "
            "input's power near that frequency. A controller with less gain there may pass as it is."
        )
    return {
        None: "",
        "central": f"The loop is unstable even for the model in the middle of the set, near {frequency}. Check the "
        "controller's sign, which is u = controller(r - y), and lower its gain.",
        "member": f"The set holds a plant whose loop is unstable, near {frequency}. A longer record, or more power "
        "in the input near that frequency, may rule it out. So may a declared `memory`, if that plant is a slow one.",
        "unbounded": "The set is unbounded or empty, so it says nothing about a loop. Read its warnings. A richer "
        "input, or a declared `memory`, can bound it.",
    }[finding.fault]
