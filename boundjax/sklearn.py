"""Estimators for scikit-learn that certify the model they choose, in `bound_`."""

from boundjax._numerics.exports import publish
from boundjax._numerics.extras import import_extra

import_extra("sklearn", "boundjax.sklearn")

from boundjax._sklearn.search import CertifiedSearch  # noqa: E402
from boundjax._sklearn.selectors import CertifiedClassifier, CertifiedRegressor  # noqa: E402

__all__ = ["CertifiedClassifier", "CertifiedRegressor", "CertifiedSearch"]

publish(__name__)
