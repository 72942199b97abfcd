"""The failures that fedward tells apart."""


class InputError(ValueError):
    """The user gave something that cannot be used. The message says what, and how to put it right."""


class RunError(RuntimeError):
    """A run began and could not finish."""


class PayloadError(ValueError):
    """Bytes from another party are not what the wire format allows. The message quotes none of them."""
