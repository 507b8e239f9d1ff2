"""How a result is compared with the GPU's."""

from dataclasses import dataclass

import numpy as np
from operands import domain, numbers


@dataclass(frozen=True)
class Bound:
    """How far an approximate result may be from the GPU's: the largest of the three.

    The GPU is within the bound of the true value. One more unit in the last place is allowed, for the
    rounding of that value by the device under test. Infinities and NaNs must agree bit for bit.
    """

    ulps: float = 0
    relative: float = 0
    absolute: float = 0

    def holds(self, expected, actual, kind):
        layout = domain(kind.removesuffix("x2"))
        wanted, got = numbers(expected, kind), numbers(actual, kind)
        with np.errstate(invalid="ignore", over="ignore"):
            power = np.frexp(np.maximum(abs(wanted), 2.0 ** (1 - layout.bias)))[1] - 1
            ulp = np.ldexp(1.0, power - layout.fraction)
            limit = np.maximum(np.maximum(self.ulps * ulp, self.relative * abs(wanted)), self.absolute)
            near = np.isfinite(wanted) & np.isfinite(got) & (abs(wanted - got) <= limit + ulp)
        shifts = np.arange(wanted.shape[1], dtype=np.uint64) * np.uint64(layout.width)
        same = ((expected ^ actual)[:, None] >> shifts) & np.uint64(2**layout.width - 1) == 0
        return (near | same).all(axis=1)


def hexadecimal(values):
    return " ".join(f"{int(value):#x}" for value in np.atleast_1d(values))


def describe(title, wrong, inputs, expected, actual):
    """The first few rows that differ."""
    lines = [f"{title}: {wrong.sum()} of {len(wrong)} results differ from the GPU's"]
    for row in np.flatnonzero(wrong)[:8]:
        given = f"inputs {hexadecimal(inputs[row])}, " if inputs is not None else ""
        lines.append(
            f"  [{row}] {given}expected {hexadecimal(expected[row])}, actual {hexadecimal(actual[row])}"
        )
    return "\n".join(lines)
