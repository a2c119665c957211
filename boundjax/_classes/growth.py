"""Growth functions: the number of ways in which a class can label rows, in logarithms."""

import math
from typing import cast

import jax
import numpy as np

from boundjax._classes.scaling import Scaled
from boundjax._contracts.capabilities import refuse_other_losses
from boundjax._numerics.pytrees import Scalar
from boundjax._numerics.trees import leading
from boundjax.losses import Loss


def log_subsets(items: int, largest: int) -> np.ndarray:
    """For each size from 0 to `largest`, ln of the number of subsets that are no larger."""
    sizes = np.arange(1, min(largest, items) + 1)
    each = np.append(0, np.cumsum(np.log((items - sizes + 1) / sizes)))
    return np.pad(np.logaddexp.accumulate(each), (0, largest - len(sizes)), mode="edge")


class HalfSpaces:
    """A class whose label is the sign of w·x + b, if there are two labels."""

    def log_growth(self, rows: int, x: jax.Array, loss: Loss) -> Scalar:
        """Cover's count, which holds for any norm and any affine scaling of the features."""
        refuse_other_losses(self, loss, "growth")
        columns = cast(Scaled, self).inputs(leading(x, 1)).shape[1]
        return math.log(2) + float(log_subsets(rows - 1, columns)[-1])


def lacks_two_labels(ability: str, loss: Loss) -> str | None:
    if ability == "growth" and loss.width > 1:
        return "a growth function for more than two labels"
    return None
