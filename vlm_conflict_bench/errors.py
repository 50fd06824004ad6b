"""The error that users are meant to read."""


class VcbError(ValueError):
    """A problem that the user can mend. Its message names the cause; `vcb` prints it without a traceback."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
