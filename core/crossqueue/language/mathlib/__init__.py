"""Math functions in the kernel language, for targets that lack their own.

Each takes float32 or float64, computes in that type alone, and is within 4 ULP. The usual path has
no branch, so that it runs as SIMD code across work-items. A table of constants is a pair, with
float32's entry first, and is indexed with `x.dtype == float64` while compiling.
"""

from crossqueue.language.kernel import Func
from crossqueue.language.mathlib import algebraic, exponential, special, trigonometric

FUNCTIONS: dict[str, Func] = {
    "acos": trigonometric.acos,
    "acosh": exponential.acosh,
    "asin": trigonometric.asin,
    "asinh": exponential.asinh,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "atanh": exponential.atanh,
    "cbrt": algebraic.cbrt,
    "cos": trigonometric.cos,
    "cosh": exponential.cosh,
    "erf": special.erf,
    "erfc": special.erfc,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "fmod": algebraic.fmod,
    "hypot": algebraic.hypot,
    "lgamma": special.lgamma,
    "log": exponential.log,
    "log10": exponential.log10,
    "log1p": exponential.log1p,
    "log2": exponential.log2,
    "pow": exponential.power,
    "sin": trigonometric.sin,
    "sinh": exponential.sinh,
    "tan": trigonometric.tan,
    "tanh": exponential.tanh,
    "tgamma": special.tgamma,
}
"""By C's names."""
