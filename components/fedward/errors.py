"""The failures that fedward tells apart."""

from collections.abc import Iterator, Sequence


class InputError(ValueError):
    """The user gave something that cannot be used. The message says what, and how to put it right."""


class InvalidDocumentError(InputError):
    """A study or another file of settings has faults. Each problem is `dotted.key: what is wrong`, or has no key."""

    def __init__(self, message: str, problems: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.problems = problems


class RunError(RuntimeError):
    """A run began and could not finish."""


class PayloadError(ValueError):
    """Bytes from another party are not what the wire format allows. The message quotes none of them."""


def with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and each that led to it, even where `from None` hides one from the traceback."""
    while error:
        yield error
        error = error.__cause__ or error.__context__
