"""Reads tables through a session and the store alone, and decodes them from the device's buffers."""

from functools import partial
from typing import NamedTuple

import numpy as np

from strom_sqla import store
from strom_sqla.device import DeviceChoice, open_device
from strom_sqla.plan.statistics import Encoding, Part


class Loaded(NamedTuple):
    version: store.TableVersion
    reasons: tuple[str, ...]  # why it is private

    def column(self, position=0):
        return decode(self.version, position)


def load(session, name="t", positions=(0,)):
    with session.statement():
        catalog = session.catalog()
        table = catalog.relation(tuple(name.split(".")), False)
        snapshot = session.check(catalog.assumptions(), f"SELECT count(*) FROM {name}", None)
        versions = store.load(session, snapshot, store.DeviceHome(open_device(DeviceChoice())), {table: positions})
    return Loaded(versions[table], snapshot.reasons)


def decode(version, position):
    return decode_parts(version.profile.columns[position], version.profile.rows, partial(read_part, version, position))


def read_part(version, position, part):
    [(device, window)] = version.columns[position].windows.items()
    return device.read((window.buffers[part], window.buffers[part].size))[0].copy()


def decode_parts(profile, rows, read):
    """The values of an encoded column. `read` gives a part's bytes."""

    def strings(count, width=4):
        offsets = read(Part.OFFSETS)[: width * (count + 1)].view(f"<u{width}").tolist()
        content = read(Part.BYTES).tobytes()
        return [content[offsets[number] : offsets[number + 1]] for number in range(count)]

    def fixed(dtype):
        return read(Part.VALUES)[: rows * profile.width].view(dtype).tolist()

    match profile.encoding:
        case Encoding.INTEGER:
            values = [profile.minimum + value for value in fixed(f"<u{profile.width}")]
        case Encoding.WIDE:
            values = [int.from_bytes(value, "little", signed=True) for value in fixed("V16")]
        case Encoding.FLOAT:
            values = fixed(f"<f{profile.width}")
        case Encoding.CODED:
            dictionary = strings(len(profile.dictionary.values)) or [None]
            values = [dictionary[code] for code in fixed(f"<u{profile.width}")]
        case Encoding.TEXT:
            values = strings(rows, profile.width)
    if profile.nulls:
        valid = np.unpackbits(read(Part.VALIDITY), count=rows, bitorder="little")
        values = [value if is_valid else None for value, is_valid in zip(values, valid, strict=True)]
    return values
