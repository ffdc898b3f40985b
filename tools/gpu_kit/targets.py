"""What the kit must know of a chip, by jitattn's name for it."""


def is_amd(target: str) -> bool:
    return target.startswith("gfx")


def native_e4m3(target: str) -> str | None:
    """The dtype that its matrix unit takes."""
    if target == "gfx942":
        return "e4m3fnuz"
    if is_amd(target):
        return "e4m3" if target == "gfx950" or target.startswith("gfx12") else None
    return "e4m3" if int(target.removeprefix("sm_").rstrip("af")) >= 89 else None
