"""Estimates how many machine instructions a card runs for one PTX instruction."""

from functools import cache
from typing import NamedTuple


class Weight(NamedTuple):
    instructions: float  # about how many machine instructions
    fp64: int = 0  # how many of those take the FP64 unit, which most cards have little of


@cache
def weight_of(opcode: str) -> Weight:
    name, *parts = opcode.split(".")
    is_double, is_wide = "f64" in parts, opcode.endswith("64")
    if name in ("cvta", "pack", "unpack") or "param" in parts or opcode == "not.pred":
        return Weight(0)  # These become operands of other instructions.
    if name == "mov" or (name == "cvt" and not is_double):
        return Weight(0.5)  # About half of them vanish when registers are assigned.
    if is_double and name in ("div", "rcp"):
        return Weight(15, 8)
    if is_double and name in ("add", "sub", "mul", "fma", "setp", "cvt"):
        return Weight(1, 1)
    if name in ("div", "rem"):
        return Weight(70 if is_wide else 20)
    if not is_wide or name in ("ld", "st", "atom", "red"):
        return Weight(1)
    # 64-bit integers are pairs of registers.
    return Weight({"min": 4, "max": 4, "mul": 3, "shl": 1}.get(name, 2))
