from .data.record import Data as Data
from .errors import DataError as DataError
from .errors import SysIdWarning as SysIdWarning
from .lti.model import Model as Model

__version__: str
from .lti.generator import Generator as Generator
from .data.gaps import split_at_gaps as split_at_gaps
from .data.read import read as read
from .data.summary import inspect_file as inspect_file
