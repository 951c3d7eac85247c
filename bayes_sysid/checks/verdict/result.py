"""A verdict and the checks that it rests on."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...markup import rendered

# The worst comes first.
HEADLINES = {"bad": "Not yet fit for use", "care": "Use with care", "good": "Every check passed"}


class Check(NamedTuple):
    """What was found about one `topic`, such as "misfit" or "feedback". What does no harm has the level "good"."""

    topic: str
    level: str
    text: str


@dataclass(frozen=True, repr=False)
class Verdict:
    """What `assess` found. Each of its `checks` is a `Check`.

    On a plant that is not linear, the local gain lies within about `gain_range` times the model's.
    """

    checks: tuple[Check, ...]
    gain_range: tuple[float, float] = (1.0, 1.0)

    @classmethod
    def of(cls, checks: list[Check], gain_range: tuple[float, float]) -> "Verdict":
        return cls(tuple(sorted(checks, key=lambda check: list(HEADLINES).index(check.level))), gain_range)

    @property
    def level(self) -> str:
        """That of the worst check, which is "good", "care" or "bad"."""
        return self.checks[0].level

    @property
    def reasons(self) -> tuple[str, ...]:
        """The checks in words, worst first."""
        return tuple(check.text for check in self.checks)

    @property
    def _headline(self) -> str:
        return HEADLINES[self.level]

    def _spelled(self, spell: Callable[[str], str]) -> "Verdict":
        return replace(self, checks=tuple(check._replace(text=spell(check.text)) for check in self.checks))

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        checks = [check._asdict() for check in self.checks]
        return {"level": self.level, "reasons": self.reasons, "checks": checks, "gain_range": self.gain_range}

    def __repr__(self) -> str:
        lines = [
            textwrap.fill(check.text, 100, initial_indent=f"  {check.level:4}  ", subsequent_indent=" " * 8)
            for check in self.checks
        ]
        return "\n".join([f"Verdict: {self.level}. {self._headline}.", *lines])

    def _repr_html_(self) -> str:
        return rendered("verdict.html", verdict=self)
