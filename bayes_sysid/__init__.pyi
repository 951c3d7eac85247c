from .data.record import Data as Data
from .errors import DataError as DataError
from .errors import SysIdWarning as SysIdWarning
from .lti.model import Model as Model

__version__: str
from .lti.generator import Generator as Generator
