"""Finds where the lanes of a warp meet again after a branch has parted them."""


def joins(successors: list[tuple[int, ...]]) -> list[int]:
    """For each instruction, find the first one that every path from it must reach.

    That is its immediate post-dominator. Number `len(successors)` is the kernel's end.
    """
    end = len(successors)
    # Bit j of ahead[i] says that every path from i passes through j.
    ahead = [(2 << end) - 1] * end + [1 << end]
    is_settled = False
    while not is_settled:
        is_settled = True
        for at in reversed(range(end)):
            found = ahead[successors[at][0]] & ahead[successors[at][-1]] | 1 << at
            is_settled &= found == ahead[at]
            ahead[at] = found
    owners = {bits: at for at, bits in enumerate(ahead)}
    return [owners.get(ahead[at] & ~(1 << at), end) for at in range(end)]
