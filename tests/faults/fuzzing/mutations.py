"""Small changes to sound input. Each takes the `Random` of its case."""

import copy
import json
from datetime import UTC, datetime

import cbor2

ODD_TEXT = (
    *"-+.,_:/ eE%$*\\\"'\0\n\t\xa0\ufeff²٣９İ🙂",
    *("", "0", "00", "-1", "1e400", "1e-400", "nan", "inf", "Z", "+23:59", "-23:59", "usd"),
    *("0001-01-01T00:00:00", "9999-12-31T23:59:59", str(2**31), str(2**63), "9" * 30, "9" * 5000),
)
ODD_JSON = (
    *(None, True, False, 0, 1, -1, 2**31, 2**53, 2**63, 10**400, 1.5, 1e308, 1e-308),
    *(float("nan"), float("inf"), "", "7", "\0", "\ud800", "x" * 3000, [], [[]], [7], {}, {"": {}}),
)
ODD_CBOR = (
    *(odd for odd in ODD_JSON if odd != "\ud800"),
    *(b"", b"\xff", b"\x80", b"\xa0", b"\x81" * 5000, b"\x9b" + b"\x7f" * 8, {1: 2}, {1}),
    *(datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC), cbor2.undefined),
    *(cbor2.CBORTag(tag, "0 0 ../x") for tag in (28, 35, 36, 52001, 52005, 52006, 52099)),
)


def retyped(chance, text):
    for _ in range(chance.choice((1, 1, 2, 3))):
        at, odd = chance.randint(0, len(text)), chance.choice(ODD_TEXT)
        text = chance.choices(
            (
                text[:at] + odd + text[at:],
                text[:at] + odd + text[at + len(odd) + 1 :],
                text[:at] + str(chance.randrange(10)) + text[at + 1 :],
                text[:at],
                odd,
                text[:at] + odd[:1] * 200_000 + text[at:],  # Enough to show a quadratic search.
            ),
            (20, 20, 30, 10, 10, 2),
        )[0]
    return text


def garbled(chance, data):
    """The result always differs."""
    at = chance.randrange(len(data))
    before, after = data[:at], data[at + 1 :]
    changed = chance.choices(
        (
            before + bytes([data[at] ^ 1 << chance.randrange(8)]) + after,
            before + chance.randbytes(chance.randint(0, 4)) + after,
            before + chance.choice((b"\x9b", b"\x5b", b"\xbb")) + b"\x7f" * 8 + after,
            before + chance.choice((b"\x81", b"[", b"\0")) * 5000 + after,
            before + data[chance.randrange(len(data)) :],
            before,
        ),
        (5, 2, 1, 1, 1, 1),
    )[0]
    return changed if changed != data else data[:-1]


def places(value, path=()):
    """The path of every part."""
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def replaced(value, path, change):
    if not path:
        return change(value)
    value = copy.copy(value)
    value[path[0]] = replaced(value[path[0]], path[1:], change)
    return value


def reshaped(chance, value, odd=ODD_JSON):
    """One part, at any depth, is missing, a little different, or something else."""

    def change(part):
        if chance.random() < 0.5:
            return chance.choice(odd)
        if isinstance(part, dict | list) and part:
            part = part.copy()
            del part[chance.choice([*part] if isinstance(part, dict) else range(len(part)))]
        elif isinstance(part, str):
            part = retyped(chance, part)
        elif isinstance(part, bytes) and part:
            part = garbled(chance, part)
        elif type(part) is int:
            part += chance.choice((-1, 1, 1000))
        return part

    return replaced(value, chance.choice([*places(value)]), change)


def as_json(chance, value):
    """Reshaped, and now and then garbled or nested to about where Python gives up."""
    if (draw := chance.random()) < 0.05:
        depth = chance.choice((99, 101, 300, *range(900, 1000, 5), 1400, 9000))
        text = json.dumps(replaced(value, chance.choice([*places(value)]), lambda _: "HERE"))
        return text.replace('"HERE"', "[" * depth + "]" * depth).encode()
    if draw < 0.2:
        return garbled(chance, json.dumps(value).encode())
    return json.dumps(reshaped(chance, value)).encode()
