"""The type of the arrays that hold indices, offsets and sizes."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
