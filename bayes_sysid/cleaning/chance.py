"""How strong a finding must be before the search for faults, delays or a disturbance believes it."""

from scipy import special

BY_CHANCE = 1e-3  # the share of sound records on which one test may find something
DECISIVE = 10.0  # nats, by which an alternative counts as ruled out


def chance_limit(count: int) -> float:
    """The number of deviations that the largest of so many Gaussian values passes only `BY_CHANCE`."""
    return float(-special.ndtri(BY_CHANCE / (2 * count)))
