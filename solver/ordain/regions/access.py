"""What is done to a region's cells."""

from __future__ import annotations

from enum import Flag

from ordain.model.errors import InputError


class Access(Flag):
    """Combines with `|`. `Access("read-write")` takes a name in any case, with or without a separator."""

    NONE = 0
    READ = 1
    WRITE = 2
    READ_WRITE = 3

    @classmethod
    def _missing_(cls, value: object) -> Access:
        name = str(value).upper().replace("-", "").replace("_", "")
        for spelling, member in cls.__members__.items():
            if spelling.replace("_", "") == name:
                return member
        raise InputError(f"an access is none, read, write or read-write, not {value!r}")
