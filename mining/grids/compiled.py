"""How the inner loops are compiled.

Python calls a `kernel`, and kernels call a `helper`, which from Python is still the plain function.

They never allocate: callers pass in the working space. So numba's reference counting, which would otherwise run at
every call of a small function, is turned off (`_nrt`), and there is less to compile.
"""

from typing import Any

import numba
from numba.extending import register_jitable

Integers = Any  # One integer of any width in compiled code, or an array of them in Python.

kernel: Any = numba.njit(cache=True, nogil=True, _nrt=False)  # type: ignore[call-overload]
helper: Any = register_jitable(_nrt=False)
