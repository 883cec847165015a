"""Array types. Unless a name says otherwise, a row is a device and a column is a signal or an action."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Flags = NDArray[np.bool_]
Codes = NDArray[np.int8]
Indices = NDArray[np.int64]
