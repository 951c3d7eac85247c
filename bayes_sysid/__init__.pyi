from .data.record import Data as Data
from .errors import DataError as DataError
from .errors import SysIdWarning as SysIdWarning
from .lti.model import Model as Model

__version__: str
from .lti.generator import Generator as Generator
from .data.gaps import split_at_gaps as split_at_gaps
from .data.read import read as read
from .data.summary import inspect_file as inspect_file
from .certification.certificate import Certificate as Certificate
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import NotApplicableError as NotApplicableError
from .inference.fit import fit as fit
from .inference.posterior import Posterior as Posterior
from .structures.bounded import TruncatedGaussianPrior as TruncatedGaussianPrior
from .structures.bounded import UniformPrior as UniformPrior
from .structures.fir import ARX as ARX
from .structures.fir import FIR as FIR
from .structures.grey_box import GreyBox as GreyBox
from .structures.polynomial import ARMAX as ARMAX
from .structures.polynomial import BoxJenkins as BoxJenkins
from .structures.state_space import StateSpace as StateSpace
from .validation.scores import compare as compare
from .certification.certify import certify as certify
from .inference.evidence import evidence as evidence
from .validation.whiteness import check_residuals as check_residuals
