"""The version check for what users store."""


def check_format(what: str, found: object, latest: int) -> None:
    if type(found) is not int or found < 1:
        raise RuntimeError(f"this is not a saved {what}: its format_version is {found!r}")
    if found > latest:
        raise RuntimeError(
            f"this {what} has format version {found}, but this release reads versions up to "
            f"{latest}; upgrade torch_multinomial"
        )
