"""Bayesian system identification with certificates.

The public names are listed in `__init__.pyi` and load on first use, so that importing the package, or asking
the command for help, does not import JAX.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
