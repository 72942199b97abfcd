"""Answers a posted form."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedward.errors import InputError
from fedward_admin.common.errors import RequestError
from fedward_admin.common.forms import Form


@contextmanager
def attempt(form: Form) -> Iterator[None]:
    """Shows what a command would print as its error above the form, which keeps what was typed."""
    with form.attempt():
        try:
            yield
        except InputError as error:
            raise RequestError(422, str(error)) from None
