"""Bayesian system identification with certificates.

The public names are listed in `__init__.pyi` and load on first use, so that importing the package, or asking
the command for help, does not import JAX.
"""

import sys as _sys

import lazy_loader

__version__ = "0.1.0"
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    # ArviZ 1.x leaves NumPyro loaded lazily. A submodule imported then runs twice, and breaks `numpyro.factor`.
    getattr(_sys.modules.get("numpyro"), "__path__", None)
    return _load(name)
