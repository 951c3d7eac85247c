from .certificate import Certificate as Certificate
