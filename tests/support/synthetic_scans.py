"""One synthetic oblique CT with two structures, saved in each form that a hospital may hold it in."""

import highdicom
import numpy as np
import pydicom
import SimpleITK
from pydicom import uid
from pydicom.sr.codedict import codes
from scipy.spatial.transform import Rotation

from support.synthetic_files import write_nifti

SHAPE = (13, 11, 10)
DIRECTIONS = Rotation.from_euler("xyz", [12, -8, 20], degrees=True).as_matrix()
SPACING = np.array([0.7, 1.1, 2.5])
ORIGIN = np.array([-31.0, 12.5, 40.0])
TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MASK = np.zeros(SHAPE, np.uint8)
MASK[1:6, 2:8, 2:5], MASK[8:11, 3:5, 4:8] = 1, 2
STRUCTURES = {"liver": MASK == 1, "lesion": MASK == 2}


def hounsfield(seed=0):
    return np.random.default_rng(seed).integers(-1000, 1500, SHAPE).astype(np.int16)


def affine_of(tilt=0.0):
    """To LPS. A tilt moves each slice along its columns."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([DIRECTIONS * SPACING, ORIGIN])
    affine[:3, 2] += tilt * SPACING[2] * DIRECTIONS[:, 1]
    return affine


AFFINE = TO_RAS @ affine_of()


def numbers(values):
    return [f"{value:.9g}" for value in np.ravel(values)]


def item(**tags):
    (dataset := pydicom.Dataset()).update(tags)
    return dataset


def header(sop_class, modality, **tags):
    file = item(SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), Modality=modality, **tags)
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return file


def slices_of(voxels, tilt=0.0, patient="4711", **tags):
    shared = {
        **dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"), ""),
        **{key: uid.generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")},
        **{"PatientID": patient, "PatientName": "Synthetic^Phantom", "StudyDate": "20200101", "StudyTime": "120000"},
        **{"ImageOrientationPatient": numbers(DIRECTIONS.T[:2]), "PixelSpacing": numbers(SPACING[1::-1])},
        **{"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], "SliceThickness": 2.5, "SeriesNumber": 1},
        **{"RescaleSlope": 1, "RescaleIntercept": -1024, "InstanceNumber": 1},
    }
    files = []
    for level in range(voxels.shape[2]):
        position = numbers((affine_of(tilt) @ [0, 0, level, 1])[:3])
        files.append(header(uid.CTImageStorage, "CT", ImagePositionPatient=position, **shared | tags))
        files[-1].set_pixel_data(np.ascontiguousarray(voxels[:, :, level].T + 1024), "MONOCHROME2", 16)
    return files


def save(file, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def save_series(files, folder):
    """Shuffled, and without extensions."""
    for number, place in enumerate(np.random.default_rng(0).permutation(len(files))):
        save(files[place], folder / f"IM{number}")
    return folder


def compress(path, syntax):
    import gdcm

    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()


def enhanced(files):
    """One file, its frames out of order and each with an intercept of its own."""
    files = files[1::2] + files[::2]
    first = files[0]
    keys = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    file = header(uid.EnhancedCTImageStorage, "CT", **{key: first[key].value for key in keys})
    file.set_pixel_data(np.stack([one.pixel_array + np.int16(n) for n, one in enumerate(files)]), "MONOCHROME2", 16)
    file.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
            PixelMeasuresSequence=[item(PixelSpacing=first.PixelSpacing, SliceThickness=2.5)],
        )
    ]
    file.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1024 - n)],
        )
        for n, one in enumerate(files)
    ]
    return file


def dicom_seg(files, structures=STRUCTURES, kind="BINARY"):
    """By highdicom, which leaves out the empty frames."""
    tissue = codes.SCT.Tissue
    descriptions = [
        highdicom.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
        for number, name in enumerate(structures, 1)
    ]
    pixels = np.stack([inside.T for inside in structures.values()], axis=-1).astype(np.uint8)
    series, instance = uid.generate_uid(), uid.generate_uid()
    return highdicom.seg.Segmentation(files, pixels, kind, descriptions, series, 2, instance, 1, *"abcd")


def boxes(inside, margin=0.5):
    """The outline of a box on each of its slices, in voxels."""
    (x0, y0, z0), (x1, y1, z1) = np.argwhere(inside)[[0, -1]] + [[-margin, -margin, 0], [margin, margin, 0]]
    return [[(x0, y0, z), (x1, y0, z), (x1, y1, z), (x0, y1, z)] for z in range(int(z0), int(z1) + 1)]


def rtstruct(outlines, affine=None):
    """It cites no slice."""
    affine = affine_of() if affine is None else affine
    file = header(uid.RTStructureSetStorage, "RTSTRUCT", PatientID="4711", PatientName="Synthetic^Phantom")
    file.StructureSetROISequence = [item(ROINumber=7 + n, ROIName=name) for n, name in enumerate(outlines)]
    file.ROIContourSequence = [
        item(
            ReferencedROINumber=7 + n,
            ContourSequence=[
                item(
                    ContourGeometricType="CLOSED_PLANAR" if len(outline) > 1 else "POINT",
                    ContourData=numbers(np.array(outline) @ affine[:3, :3].T + affine[:3, 3]),
                )
                for outline in own
            ],
        )
        for n, own in enumerate(outlines.values())
    ]
    return file


def write_itk(path, voxels, spacing=SPACING):
    image = SimpleITK.GetImageFromArray(np.moveaxis(voxels, (0, 2), (2, 0)), isVector=voxels.ndim == 4)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(ORIGIN.tolist())
    image.SetDirection(DIRECTIONS.ravel().tolist())
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(image, str(path), useCompression=True)
    return path


def write_volume(path, voxels):
    return write_nifti(path, voxels, AFFINE)
