"""Answers a posted form, or a request for a table."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import Response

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


def download(name: str, table: bytes) -> Response:
    return Response(table, media_type="text/csv", headers={"Content-Disposition": f'attachment; filename="{name}"'})
