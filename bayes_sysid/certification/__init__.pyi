from .certificate import Certificate as Certificate
from .paper.constants import DataBounds as DataBounds
from .paper.constants import PredictorBounds as PredictorBounds
from .paper.planning import mixing_gap as mixing_gap
from .paper.planning import samples_needed as samples_needed
