"""The scikit-learn estimators. Only `boundjax.sklearn` imports this, since it needs an extra."""
