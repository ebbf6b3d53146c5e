"""What the engine cannot do, as opposed to a run that fails."""


class RefusalError(Exception):
    """Its text is for the user."""


def first_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # A heading may give its cause on the next line.
    text = " ".join(lines[: 2 if lines and lines[0].endswith(":") else 1])
    return f"{type(error).__name__}: {text[:300]}"
