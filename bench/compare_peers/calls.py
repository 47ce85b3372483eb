"""What is timed: a collective on a type, at a size."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

COLLECTIVES = ("all_reduce", "all_gather", "broadcast", "reduce_scatter", "all_to_all", "send_receive")
REDUCING = ("all_reduce", "reduce_scatter")
DATATYPES = ("float", "bfloat16")


class Call(NamedTuple):
    collective: str
    datatype: str

    def __str__(self) -> str:
        return self.collective if self.datatype == "float" else f"{self.collective}, {self.datatype}"


class Row(NamedTuple):
    call: Call
    size: int  # of a rank's whole buffer, before it is rounded to equal parts

    def __str__(self) -> str:
        return f"{self.call.collective}:{self.call.datatype}:{self.size}"

    @staticmethod
    def parse(text: str) -> "Row":
        collective, datatype, size = text.split(":")
        if collective not in COLLECTIVES or datatype not in DATATYPES or int(size) <= 0:
            raise ValueError(f"{text!r} is not a row")
        return Row(Call(collective, datatype), int(size))


def rows_of(collectives: Iterable[str], datatypes: Sequence[str], sizes: Sequence[int], ranks: int) -> list[Row]:
    """A collective that only moves bytes gets the first type. A round trip is between two ranks."""
    return [
        Row(Call(collective, datatype), size)
        for collective in collectives
        if collective != "send_receive" or ranks == 2
        for datatype in (datatypes if collective in REDUCING else datatypes[:1])
        for size in sizes
    ]
