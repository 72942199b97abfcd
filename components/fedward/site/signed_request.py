"""Who asks for a run, and of which sites. The admin kit's key signs that, so the server cannot change it."""

import base64
import json
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from fedward.privacy.secure_sum.signing import ProtocolError, Signer, verify
from fedward.settings import Name
from fedward.site.policy import RefusalError
from fedward.study import Study, study_hash
from fedward.text.wording import printable
from fedward.wire.causes import Cause

REQUEST_FILE = "request.json"
"""Beside a job's study."""
Voucher = Literal["kit", "service"]
LONGEST_NAME = 320
_PURPOSE = b"fedward request 1\0"
_STRAIGHT = dict.fromkeys(map(ord, '"“”„‟″〝〞＂'), "'")


def one_line(text: str) -> str:
    """Returns what a person typed without line breaks, or marks that would turn or hide the text around it."""
    return printable(" ".join(text.split()))


def quoted(text: str) -> str:
    """Returns a lead's words in quotation marks that they cannot close, so that none pass for the site's own."""
    return f"“{one_line(text).translate(_STRAIGHT)}”"


Lead = Annotated[str, AfterValidator(one_line), Field(min_length=1, max_length=LONGEST_NAME)]


class Asker(BaseModel):
    """A decision holds for one study and one of these."""

    model_config = ConfigDict(frozen=True)

    lead: Lead
    voucher: Voucher
    sites: Annotated[tuple[Name, ...], AfterValidator(lambda names: tuple(sorted(names))), Field(max_length=10_000)]
    """Those that were invited."""

    @property
    def vouched(self) -> str:
        """The name, and who vouches for it. The kit's certificate names no person."""
        signed = "This site has checked the signature, which was made with the consortium's admin kit."
        if self.voucher == "service":
            return (
                f"{quoted(self.lead)}. The request says that the consortium's admin service made it for this user. "
                f"{signed} Anyone else who holds that kit could sign the same."
            )
        return f"{quoted(self.lead)}. Whoever holds the admin kit gave this name, with no sign-in behind it. {signed}"


class _Signed(BaseModel):
    format: Literal[1] = 1
    asker: Asker
    certificate: str
    signature: str


def sign_request(signer: Signer, asker: Asker, study: Study, run: str) -> str:
    parts = signer.credential, signer.sign(_statement(asker, study, run), _PURPOSE)
    certificate, signature = (base64.b64encode(part).decode() for part in parts)
    return _Signed(asker=asker, certificate=certificate, signature=signature).model_dump_json(indent=2)


def verified_asker(own: Signer, signed: str | bytes, study: Study, run: str) -> Asker:
    """Raises `RefusalError` unless the consortium's admin kit signed the request, for this very study and run."""
    why = "it cannot be read"
    with suppress(ValidationError, ValueError):
        request = _Signed.model_validate_json(signed)
        credential, signature = map(base64.b64decode, (request.certificate, request.signature))
        try:
            own.vouch_for_admin(credential)
            verify(credential, signature, _statement(request.asker, study, run), _PURPOSE)
        except ProtocolError as error:
            why = str(error)
        else:
            return request.asker
    raise RefusalError(Cause.REQUEST_UNVERIFIED, f"The request for run {run} is not the lead's: {why}.")


def _statement(asker: Asker, study: Study, run: str) -> bytes:
    return json.dumps([run, study_hash(study), asker.lead, asker.voucher, asker.sites]).encode()
