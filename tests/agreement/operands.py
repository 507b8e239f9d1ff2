"""The values that instructions are tried on, as bit patterns. Changing them makes the answers stale."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np

BLOCK = 64
# Bits of exponent and of fraction.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
# Operands that are no PTX type of their own. Each is a 32-bit register.
CHOICES = {
    "pred": [0, 1],
    "bit": [0, 1],
    "shift": [0, 1, 5, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 2**31, 2**32 - 1],
    "field": [0, 1, 7, 8, 16, 24, 31, 32, 33, 56, 63, 64, 65, 255],
    "base": [0, 1, 7, 15, 16, 30, 31],
    "step": [n % 2**32 for n in (0, 1, -1, 2, -2, 5, -5, 16, -16, 32, -32)],
    "lane": [*range(32), 32, 33, 63],
    "clamp": [(32 - width) << 8 | last for width in (1, 2, 8, 16, 32) for last in (0, 5, 31)],
}


class Random:
    """SplitMix64, so that no library's release can change the inputs."""

    def __init__(self, seed):
        self.state = int.from_bytes(seed.encode(), "little") % (2**64 - 59)

    def bits(self, count):
        self.state = z = (self.state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return (z ^ z >> 31) >> (64 - count)

    def below(self, limit):
        return self.bits(64) % limit

    def choice(self, values):
        return values[self.below(len(values))]


class Choice:
    width = 32
    corners = ()

    def __init__(self, edges):
        self.edges = edges

    def random(self, random):
        return random.choice(self.edges)


@dataclass
class Integer:
    width: int

    @property
    def edges(self):
        top, half = 2 ** (self.width - 1), 2 ** (self.width // 2)
        values = [0, 1, 2, 3, 7, -1, -2, -7, top - 2, top - 1, top, top + 1, half - 1, half, -half]
        values += [0x80, 0x7FFFFF, 0x800000, 0x5555555555555555, 0x0123456789ABCDEF, 0x80FF7F01FE8100C3]
        return list(dict.fromkeys(value % 2**self.width for value in values))

    @property
    def corners(self):
        """Limits of narrower integers, and ties of each float format."""
        values = [65503, 65504, 65519, 65520]
        values += [2**n + step for n in (7, 8, 15, 16, 31, 32) for step in (-1, 0, 1)]
        for _, fraction in FLOATS.values():
            for scale in {0, 3, max(0, self.width - fraction - 3), max(0, self.width - fraction - 2)}:
                ties = [(2 ** (fraction + 1) + odd) << scale for odd in (1, 3)]
                values += [tie + step for tie in ties for step in (-1, 0, 1)]
        return sorted({sign * value % 2**self.width for value in values for sign in (1, -1)})

    def random(self, random):
        value = random.bits(random.choice([self.width, 1 + random.below(self.width)]))
        return random.choice([value, value, -value]) % 2**self.width


@dataclass
class Float:
    exponent: int
    fraction: int

    def __post_init__(self):
        self.width = 1 + self.exponent + self.fraction
        self.bias = 2 ** (self.exponent - 1) - 1
        self.sign = 2 ** (self.width - 1)
        self.infinity = (2**self.exponent - 1) << self.fraction

    def truncate(self, value):
        """The bits of a positive number, rounded towards zero."""
        power = max(math.frexp(value)[1] - 1, 1 - self.bias)
        bits = ((power + self.bias - 1) << self.fraction) + int(math.ldexp(value, self.fraction - power))
        return min(bits, self.infinity - 1)

    @property
    def edges(self):
        one, normal, quiet = self.truncate(1), 2**self.fraction, 2 ** (self.fraction - 1)
        tie = self.truncate(2.0 ** -(self.fraction + 1))
        both = [0, 1, normal - 1, normal, one, one + 1, tie, self.infinity - 1, self.infinity]
        values = [*both, *(value | self.sign for value in both), 3, normal + 1, one - 1, tie + 1]
        values += [self.truncate(x) for x in (0.5, 1.5, 2, 3, 1 / 3, 2.0 ** (self.fraction + 1))]
        nans = [quiet, quiet | 0x15 | self.sign, 0x2A]
        return [*values, self.truncate(2.5) | self.sign, *(self.infinity | nan for nan in nans)]

    @property
    def corners(self):
        """Ties and limits of the integers and of narrower floats, each with its neighbours."""
        values = [0.5, 1.5, 2.5, 3.5, 127, 127.5, 128.5, 255, 255.5, 32767.5, 65535.5, math.pi, 100]
        values += [2.0**n for n in (7, 8, 15, 16, 23, 31, 32, 52, 63, 64)] + [2**31 - 0.5, 2**32 - 0.5]
        for exponent, fraction in [(5, 10), (8, 7), (8, 10), (8, 23)]:
            bias, half = 2 ** (exponent - 1) - 1, 2.0 ** -(fraction + 1)
            normal = 2.0 ** (1 - bias)
            values += [1 + half, 1 + 3 * half, (2 - half) * 2.0**bias]
            values += [normal * x for x in (half, 3 * half, 1 - half, 1 - half / 2)]
        near = {max(0, self.truncate(value) + step) for value in values for step in (-1, 0, 1)}
        return sorted(bits | sign for bits in near | {self.sign - 1} for sign in (0, self.sign))

    def random(self, random):
        if random.below(4) == 0:
            return random.bits(self.width)
        power = self.bias - 6 + random.below(13)
        return random.bits(1) * self.sign | power << self.fraction | random.bits(self.fraction)


class Pair:
    width = 32

    def __init__(self, half):
        self.half = half
        self.edges, self.corners = (
            [low | values[(index + 11) % len(values)] << 16 for index, low in enumerate(values)]
            for values in (half.edges, half.corners)
        )

    def random(self, random):
        return self.half.random(random) | self.half.random(random) << 16


@functools.cache
def domain(kind):
    kind = kind.removeprefix("warp_")
    if kind in CHOICES:
        return Choice(CHOICES[kind])
    if kind.endswith("x2"):
        return Pair(domain(kind[:-2]))
    return Float(*FLOATS[kind]) if kind in FLOATS else Integer(int(kind[1:]))


def warp_rows(kind, random):
    """Whole warps that hold one value, one for each half, one but for a lane, a few, and many."""
    values, lanes = domain(kind), []
    for first, second in itertools.pairwise([*values.edges[:12], values.edges[0]]):
        lanes += [first] * 32 + [first] * 16 + [second] * 16 + [first] * 31 + [second]
        lanes += [random.choice(values.edges[:5]) for _ in range(32)]
        lanes += [values.random(random) for _ in range(32)]
    return [(value,) for value in lanes]


def cancelling_rows(kind, random):
    """Triples whose third is about minus the product, where only a fused operation is right."""
    values, rows = domain(kind), []
    for _ in range(128):
        a, b = (2**values.fraction + random.bits(values.fraction) for _ in range(2))
        numbers = [math.ldexp(a, -values.fraction), math.ldexp(b, -values.fraction)]
        a, b, product = (values.truncate(x) for x in (*numbers, math.prod(numbers)))
        rows.append((a, b, product | values.sign))
    return rows


@functools.cache
def rows(kinds):
    """One row of operands for each thread, in whole blocks."""
    random, domains = Random(" ".join(kinds)), [domain(kind) for kind in kinds]
    edges = [values.edges for values in domains]
    if kinds[0].startswith("warp_"):
        table = warp_rows(kinds[0], random)
    elif len(kinds) == 1:
        table = [(value,) for value in (*edges[0], *domains[0].corners)]
    elif math.prod(map(len, edges)) <= 2048:
        table = list(itertools.product(*edges))
    else:
        table = [tuple(map(random.choice, edges)) for _ in range(1024)]
    if len(kinds) == 3 and len(set(kinds)) == 1 and kinds[0] in FLOATS:
        table += cancelling_rows(kinds[0], random)
    count = 128 + -len(table) % BLOCK
    table += [tuple(values.random(random) for values in domains) for _ in range(count)]
    return np.array(table, np.uint64)


def numbers(bits, kind):
    """Floats of a kind as doubles, with a column for each half of a pair."""
    if kind.endswith("x2"):
        return np.hstack([numbers(bits >> np.uint64(shift) & 0xFFFF, kind[:-2]) for shift in (0, 16)])
    if kind == "bf16":
        return numbers(bits << np.uint64(16), "f32")
    size = domain(kind).width // 8
    with np.errstate(invalid="ignore"):
        return bits.astype(f"u{size}").view(f"f{size}").astype(np.float64).reshape(-1, 1)
