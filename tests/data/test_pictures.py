import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from fedward.data.cases import Case
from fedward.data.formats.pictures import read_picture
from fedward.errors import InputError
from support.synthetic_files import noise, write_dicom

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.*")

DEEP = np.random.default_rng(0).integers(0, 65_536, (5, 7, 3)).astype(np.uint16)


def read(path):
    picture = read_picture(Case("c", "p", (path,)))
    assert picture.dtype == np.float32
    return picture


def write_png(path, width, height, bits, colour, rows):
    """By hand, as Pillow writes neither 16-bit colour nor a false header."""
    header = struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND")
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    return path


def write_tiff(path, order, tags, strip):
    header = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, 8, len(tags))
    directory = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    path.write_bytes(header + directory + bytes(4) + strip)
    return path


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize(("mode", "plain"), [("1", "L"), ("L", "L"), ("LA", "L"), ("P", "RGB"), ("RGBA", "RGB")])
def test_every_mode_gives_its_grey_or_its_colours(tmp_path, suffix, mode, plain):
    image = Image.fromarray(noise(0, (5, 7, 3))).convert(mode)
    image.save(path := tmp_path / f"a{suffix}")
    expected = np.atleast_3d(image.convert(plain)).transpose(2, 0, 1)
    np.testing.assert_allclose(read(path) * 255, expected, atol=1e-4)


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_sixteen_bit_grey_keeps_every_bit(tmp_path, name, dtype):
    Image.fromarray(DEEP[..., 0].astype(dtype)).save(tmp_path / name)
    np.testing.assert_array_equal(np.rint(read(tmp_path / name)[0] * 65_535), DEEP[..., 0])


def test_sixteen_bit_colour_png_keeps_every_bit(tmp_path):
    path = write_png(tmp_path / "a.png", 7, 5, 16, 2, [row.astype(">u2").tobytes() for row in DEEP])
    np.testing.assert_array_equal(np.rint(read(path) * 65_535), DEEP.transpose(2, 0, 1))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("deflate", [False, True])
def test_sixteen_bit_colour_tiff_keeps_every_bit(tmp_path, order, deflate):
    strip = DEEP.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflate else strip
    tags = {256: 7, 257: 5, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 122, 277: 3, 278: 5, 279: len(strip)}
    path = write_tiff(tmp_path / "a.tif", order, tags, strip)
    np.testing.assert_array_equal(np.rint(read(path) * 65_535), DEEP.transpose(2, 0, 1))


def test_a_depth_that_cannot_be_kept_is_refused(tmp_path):
    with pytest.raises(InputError, match="16-bit channels"):
        read(write_png(tmp_path / "a.png", 1, 1, 16, 4, [bytes(4)]))


def test_sixteen_bit_tiff_in_separate_planes_is_refused(tmp_path):
    strip = zlib.compress(bytes(2))
    tags = {256: 1, 257: 1, 258: 16, 259: 8, 262: 2, 273: 134, 277: 3, 278: 1, 279: len(strip), 284: 2}
    with pytest.raises(InputError, match="16-bit channels"):
        read(write_tiff(tmp_path / "a.tif", "<", tags, strip))


def test_floats_are_stretched_and_nan_is_refused(tmp_path):
    Image.fromarray(np.array([[-100, 0, 300]], np.float32)).save(path := tmp_path / "a.tif")
    assert read(path).tolist() == [[[0, 0.25, 1]]]
    Image.fromarray(np.array([[np.nan, 0]], np.float32)).save(path)
    with pytest.raises(InputError, match="NaN"):
        read(path)


def test_a_photograph_is_turned_upright(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(noise(0, (4, 8))).save(path := tmp_path / "a.jpg", exif=exif)
    assert read(path).shape == (1, 8, 4)


@pytest.mark.parametrize("kept", [0, 20, 400])
@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.tif"])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    Image.fromarray(noise(0, (64, 64))).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=name):
        read(path)


def test_a_stack_of_pages_is_not_read_as_its_first(tmp_path):
    page = Image.fromarray(noise(0, (4, 4)))
    page.save(path := tmp_path / "a.tif", save_all=True, append_images=[page])
    with pytest.raises(InputError, match="several pages"):
        read(path)


@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    with pytest.raises(InputError, match="limit of 64,000,000"):
        read(write_png(tmp_path / "a.png", side, side, 8, 0, [b""]))


def test_dicom_is_rescaled_before_its_window(tmp_path):
    stored = np.array([[0, 500, 550, 600, 4000]], np.uint16)
    tags = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [100.5, 0], "WindowWidth": [201, 9]}
    assert read(write_dicom(tmp_path / "a.dcm", stored, **tags)).tolist() == [[[0, 0, 0.5, 1, 1]]]


def test_monochrome1_is_inverted_in_a_file_without_extension(tmp_path):
    path = write_dicom(tmp_path / "1.2.840.9", np.array([[100, 200, 500]], np.uint16), "MONOCHROME1")
    assert read(path).tolist() == [[[1, 0.75, 0]]]


def test_colour_dicom_keeps_its_colours(tmp_path):
    pixels = noise(0, (5, 7, 3))
    picture = read(write_dicom(tmp_path / "a.dcm", pixels, "RGB", 8))
    np.testing.assert_allclose(picture * 255, pixels.transpose(2, 0, 1), atol=1e-4)


def test_dicom_of_several_frames_is_refused(tmp_path):
    with pytest.raises(InputError, match="3 frames"):
        read(write_dicom(tmp_path / "a.dcm", np.zeros((3, 5, 5), np.uint16)))
