"""The compiler back end: JIT decorators, SIMD types and the SIMD width.

`SIMD_WIDTH` is the number of lanes in a SIMD value. It is read once, at import, from the
environment variable CROWDSAFE_SIMD_WIDTH. It affects speed and never results.
"""

import os

from crowdsafe.errors import InputError

_WIDTH = os.environ.get("CROWDSAFE_SIMD_WIDTH") or "16"
if _WIDTH not in ("1", "2", "4", "8", "16"):
    raise InputError(f"CROWDSAFE_SIMD_WIDTH={_WIDTH!r} is invalid. Set it to 1, 2, 4, 8 or 16.")
SIMD_WIDTH = int(_WIDTH)
