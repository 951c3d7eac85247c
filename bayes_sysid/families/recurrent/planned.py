"""A built-in recursion, which the user names through a `Blueprint`."""

from typing import Any

from ...core.offers import Formed
from .structure import Recurrent


class Planned(Recurrent, Formed):
    """It takes its form from the record, and its words from its `blueprint`."""

    blueprint: Any
    is_curved = True

    @property
    def source(self) -> Any:
        return self.blueprint

    @property
    def words(self) -> str:
        return self.blueprint.words

    def __repr__(self) -> str:
        return repr(self.blueprint)
