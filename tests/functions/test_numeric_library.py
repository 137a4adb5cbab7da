"""kernels/numeric.cl against Python's exact arithmetic, on random operands of every length."""

import random
from fractions import Fraction

import numpy as np
import pytest

from strom_sqla.device import DeviceChoice, open_device

SOURCE = """
kernel void run(global const long *parameters, uint block, global const long *operands, global long *results) {
    if (get_global_id(0) >= parameters[0]) return;
    global const long *in = operands + 7 * get_global_id(0);
    global long *out = results + 4 * get_global_id(0);
    const numeric a = {{in[1], in[2]}, in[3]}, b = {{in[4], in[5]}, in[6]};
    kern_context context = {0}, *cx = &context;
    numeric r;
    switch (in[0]) {
        case 0: r = numeric_add(cx, a, b); break;
        case 1: r = numeric_subtract(cx, a, b); break;
        case 2: r = numeric_multiply(cx, a, b); break;
        case 3: r = numeric_modulo(cx, a, b); break;
        case 4: r = numeric_quotient(cx, a, b); break;
        case 5: r = numeric_divide(cx, a, b); break;
        case 6: r = numeric_of(numeric_compare(a, b), 0); break;
        case 7: r = numeric_rescale(cx, a, b.scale); break;
        case 8: r = numeric_of(as_long(numeric_to_double(a)), 0); break;
        case 9: r = numeric_of(as_int(numeric_to_float(a)), 0); break;
        default: r = numeric_normalize(a);
    }
    out[0] = r.digits.low, out[1] = r.digits.high, out[2] = r.scale, out[3] = cx->fault;
}
"""
CANNOT_HOLD, DIVISION_BY_ZERO = 2, 6


def value(number):
    return Fraction(number[0], 10 ** number[1])


def at_scale(exact, scale):
    rounded = int(abs(exact) * 10**scale + Fraction(1, 2))
    return -rounded if exact < 0 else rounded, scale


def leading_group(number):
    magnitude = abs(value(number))
    if not magnitude:
        return 0, 0
    weight = next(w for w in range(10, -30, -1) if magnitude >= Fraction(10_000) ** w)
    return int(magnitude / Fraction(10_000) ** weight), weight


def divide(a, b):
    (first, first_weight), (second, second_weight) = leading_group(a), leading_group(b)
    return at_scale(value(a) / value(b), max(16 - 4 * (first_weight - second_weight - (first <= second)), a[1], b[1]))


def nearest_float(a, b):
    near = np.float32(float(value(a)))
    around = [near, np.nextafter(near, np.float32("inf")), np.nextafter(near, np.float32("-inf"))]
    return int(min(around, key=lambda x: abs(Fraction(float(x)) - value(a))).view(np.int32)), 0


def normalize(a, b):
    missing = 38 - len(str(abs(a[0])))
    if missing < 0:
        return a if a[0] % 10 else (a[0] // 10, a[1] - 1)
    return (a[0] * 10**missing, a[1] + missing) if a[0] else (0, 0)


OPERATIONS = {
    "add": lambda a, b: at_scale(value(a) + value(b), max(a[1], b[1])),
    "subtract": lambda a, b: at_scale(value(a) - value(b), max(a[1], b[1])),
    "multiply": lambda a, b: (a[0] * b[0], a[1] + b[1]),
    "modulo": lambda a, b: at_scale(value(a) - int(value(a) / value(b)) * value(b), max(a[1], b[1])),
    "quotient": lambda a, b: (int(value(a) / value(b)), 0),
    "divide": divide,
    "compare": lambda a, b: ((value(a) > value(b)) - (value(a) < value(b)), 0),
    "rescale": lambda a, b: at_scale(value(a), b[1]),
    "to_double": lambda a, b: (int(np.float64(float(value(a))).view(np.int64)), 0),
    "to_float": nearest_float,
    "normalize": normalize,
}
ALIGNS_OPERANDS = {"add", "subtract", "modulo", "quotient"}


def fits(digits):
    return -(2**127) <= digits < 2**127


def random_number(generator):
    digits = generator.choice(
        [
            generator.getrandbits(generator.randint(1, 127)),
            generator.getrandbits(generator.randint(1, 40)),
            generator.choice([1, 5]) * 10 ** generator.randint(0, 37) - generator.randint(0, 1),
            2 ** generator.randint(0, 127) - 1,
        ]
    )
    scale = generator.randint(0, generator.choice([3, 3, 20, 60]))
    return (digits * generator.choice([1, -1]) if generator.random() > 0.01 else -(2**127)), scale


@pytest.fixture(scope="module")
def calculate():
    device = open_device(DeviceChoice())
    build = device.programs.request(SOURCE, ("numeric",), True, 1)

    def on_device(name, pairs):
        words = [
            [list(OPERATIONS).index(name), *(w % 2**64 for digits, s in pair for w in (digits, digits >> 64, s))]
            for pair in pairs
        ]
        kernel = build.kernel()
        results = device.allocate(32 * len(pairs))
        inputs = [device.upload(np.array(part, np.uint64).ravel()) for part in ([len(pairs)], words)]
        device.launch(kernel, len(pairs), 0, [*inputs, results])
        rows = device.read((results, results.size))[0].view(np.int64).reshape(-1, 4).tolist()
        results.release()
        return [fault or ((high << 64) + low % 2**64, scale) for low, high, scale, fault in rows]

    return on_device


@pytest.mark.parametrize("name", OPERATIONS)
def test_result_is_exact_or_a_fault(calculate, name):
    generator = random.Random(name)
    pairs = [(random_number(generator), random_number(generator)) for _ in range(1500)]
    for (a, b), actual in zip(pairs, calculate(name, pairs), strict=True):
        try:
            expected = OPERATIONS[name](a, b)
        except ZeroDivisionError:
            assert actual == DIVISION_BY_ZERO, (a, b)
            continue
        aligned = [at_scale(value(x), max(a[1], b[1]))[0] for x in (a, b) if name in ALIGNS_OPERANDS]
        assert actual == (expected if all(map(fits, [expected[0], *aligned])) else CANNOT_HOLD), (a, b)
