"""What `identify` chose and why, as plain values that a saved file can hold."""

import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..markup import rendered


class Rival(NamedTuple):
    """A candidate that does not lead. It is `behind` the leader by so many nats of evidence, which may be negative.

    `difference` is the size of what separates their step responses, as a share of the larger.
    """

    name: str
    call: str
    behind: float
    difference: float


@dataclass(frozen=True, repr=False)
class Choice:
    """Why a structure was chosen. `call` fits it again, and `limits` says where the search could not go further."""

    name: str
    call: str
    reasons: tuple[str, ...]
    rivals: tuple[Rival, ...]
    limits: tuple[str, ...]

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Choice":
        rivals = tuple(Rival(**rival) for rival in values["rivals"])
        return cls(values["name"], values["call"], tuple(values["reasons"]), rivals, tuple(values["limits"]))

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        return {**vars(self), "rivals": [rival._asdict() for rival in self.rivals]}

    @property
    def _lines(self) -> list[str]:
        return [f"Chose {self.name}. {' '.join(self.reasons)}", *self.limits]

    @property
    def _runners_up(self) -> list[str]:
        return [
            f"{rival.name}: evidence {abs(rival.behind):.1f} nats {'lower' if rival.behind >= 0 else 'higher'}"
            + (f", step response {rival.difference:.1%} different" if rival.difference else "")
            for rival in self.rivals
        ]

    def __repr__(self) -> str:
        lines = [textwrap.fill(line, 100) for line in self._lines]
        if self.rivals:
            lines.append("Runners-up:")
        lines += [
            textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ")
            for line in self._runners_up
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return rendered("choice.html", choice=self, members=())
