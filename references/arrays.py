"""The names that the references' annotations use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Intervals that behave as a NumPy array, or a plain array where a kernel states a tolerance.
Values = Any
Floats = NDArray[np.float64]
Ids = NDArray[np.integer]
