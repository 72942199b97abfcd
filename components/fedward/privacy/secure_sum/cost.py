"""The bytes that a secure sum takes beside its values. They are estimated, so that every run is paced alike."""

from fedward.compression.pacing import ENVELOPE_BYTES
from fedward.privacy.secure_sum.protocol import BOX_BYTES
from fedward.privacy.secure_sum.shamir import SHARE_BYTES

CERTIFICATE_BYTES = 1000
_SIGNATURE_BYTES = 256
_ADVERT_BYTES = 64 + _SIGNATURE_BYTES
_STEPS = 4


def protocol_bytes(sites: int) -> tuple[int, int]:
    """What one site sends, and what it receives."""
    signed = _ADVERT_BYTES + _SIGNATURE_BYTES
    both = _STEPS * ENVELOPE_BYTES + sites * BOX_BYTES
    return both + signed + sites * SHARE_BYTES, both + sites * signed
