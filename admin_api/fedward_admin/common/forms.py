"""Keeps a posted form until its page is shown, so that a reload repeats nothing and signing in loses nothing."""

import secrets
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock
from typing import Annotated

from fastapi import Depends, Request
from fastapi.responses import RedirectResponse
from pydantic import ValidationError
from starlette.datastructures import ImmutableMultiDict

from fedward_admin.common.errors import RequestError

_MOST_FORMS, _MOST_CHARACTERS = 500, 8_000_000
KEY_FIELD = "once"
_SECRET_FIELDS = ("csrf", KEY_FIELD, "password", "again", "old", "new")


@dataclass
class Form:
    fields: ImmutableMultiDict[str, str] = field(default_factory=ImmutableMultiDict)
    """What was typed, without passwords."""
    user: str | None = None
    """None if the session was over. The form then goes to whoever signs in with its address."""
    id: str = ""
    error: RequestError | None = None
    success: str = ""
    secret: str = ""
    """Shown once."""

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Notes a refusal. After a success there is nothing to type again."""
        try:
            yield
        except RequestError as error:
            self.error = error
        except ValidationError as error:
            self.error = RequestError.explaining(error.errors())
        else:
            self.fields = ImmutableMultiDict()

    def take_secret(self) -> str:
        secret, self.secret = self.secret, ""
        return secret

    @property
    def size(self) -> int:
        return sum(len(name) + len(value) for name, value in self.fields.multi_items())


class FormStore:
    """In memory. The oldest forms make way for new ones."""

    def __init__(self) -> None:
        self._forms, self._lock = OrderedDict[str, Form](), Lock()

    def keep(self, form: Form) -> str:
        form.id = secrets.token_hex(16)
        with self._lock:
            self._forms[form.id] = form
            while len(self._forms) > _MOST_FORMS or sum(one.size for one in self._forms.values()) > _MOST_CHARACTERS:
                self._forms.popitem(last=False)
        return form.id

    def find(self, key: str, user: str) -> Form:
        found = self._forms.get(key)
        return found if found and found.user in (None, user) else Form()


async def posted_form(request: Request) -> Form:
    sent = (await request.form()).multi_items()
    typed = [(name, value) for name, value in sent if isinstance(value, str) and name not in _SECRET_FIELDS]
    return Form(ImmutableMultiDict(typed))


Posted = Annotated[Form, Depends(posted_form)]


def show(request: Request, form: Form, address: str, fragment: str = "") -> RedirectResponse:
    """Answers a post with the address at which its outcome can be seen."""
    form.user, request.state.form = request.state.caller.name, form
    return RedirectResponse(f"{address}?form={request.app.state.forms.keep(form)}{fragment}", 303)


def kept_form(request: Request) -> Form:
    """Empty unless the address names one."""
    return request.app.state.forms.find(request.query_params.get("form", ""), request.state.caller.name)
