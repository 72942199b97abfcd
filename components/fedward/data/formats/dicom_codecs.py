"""A decoder plugin for pydicom that hands lossless JPEG, 12-bit JPEG, JPEG-LS and JPEG 2000 to imagecodecs.

pydicom's own choices are pylibjpeg-libjpeg, which is under the GPL, and GDCM. On a CT slice GDCM takes three times
as long, holds the interpreter's lock, and has no 12-bit JPEG. Pillow holds the lock for JPEG 2000.
"""

from typing import Any

import numpy as np
from pydicom import uid

JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
JPEG_2000 = (uid.JPEG2000, uid.JPEG2000Lossless)
DECODER_DEPENDENCIES = dict.fromkeys((*JPEG, *JPEG_LS, *JPEG_2000), ("imagecodecs",))
_END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(frame: bytes, runner: Any) -> bytearray:
    import imagecodecs

    if _END_OF_IMAGE not in frame[-256:]:
        # libjpeg would fill the rest with grey.
        raise ValueError("the compressed image is cut short")
    shape = (runner.rows, runner.columns, runner.samples_per_pixel)
    if runner.transfer_syntax in JPEG_LS:
        pixels = imagecodecs.jpegls_decode(frame)
    elif runner.transfer_syntax in JPEG_2000:
        pixels = imagecodecs.jpeg2k_decode(frame)
    else:
        # pydicom converts colours itself, by what the DICOM header says.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    if np.atleast_3d(pixels).shape != shape:
        raise ValueError("the compressed image has another size than the header says")
    runner.set_option("planar_configuration", 0)
    return bytearray(pixels.astype(f"<u{runner.bits_allocated // 8}", copy=False).data)
