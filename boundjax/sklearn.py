"""Estimators for scikit-learn that certify the model they choose, in `bound_`."""

from boundjax._extras import import_extra

import_extra("sklearn", "boundjax.sklearn")

from boundjax._estimators.search import CertifiedSearch  # noqa: E402
from boundjax._estimators.selectors import CertifiedClassifier, CertifiedRegressor  # noqa: E402

__all__ = ["CertifiedClassifier", "CertifiedRegressor", "CertifiedSearch"]

# Pickles then name the public module, and outlive a move of the private ones.
for _estimator in (CertifiedClassifier, CertifiedRegressor, CertifiedSearch):
    _estimator.__module__ = __name__
