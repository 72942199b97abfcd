"""`fedward data check` on a synthetic compressed CT of 512×512×300, against SimpleITK's and pydicom's own read.

Each reader runs as a process of its own, start-up included. Run: python benchmarks/dicom_speed.py
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gdcm
import nibabel
import numpy as np
import pydicom
from pydicom import uid

COMMAND = Path(sys.executable).with_name("fedward")
SIDE = 512
SYNTAXES = {"jpeg-lossless": uid.JPEGLosslessSV1, "jpeg-ls": uid.JPEGLSLossless, "jpeg-2000": uid.JPEG2000Lossless}
READERS = {
    "SimpleITK": (
        "import sys, SimpleITK as itk; reader = itk.ImageSeriesReader();"
        "reader.SetFileNames(reader.GetGDCMSeriesFileNames(sys.argv[1])); reader.Execute()"
    ),
    "pydicom": (
        "import sys, pathlib, numpy, pydicom; files = map(pydicom.dcmread, pathlib.Path(sys.argv[1]).iterdir());"
        "files = sorted(files, key=lambda file: file.ImagePositionPatient[2]);"
        "numpy.stack([file.pixel_array for file in files])"
    ),
}


def compressed_slice(path: Path, syntax: str) -> pydicom.Dataset:
    """A noisy disc of soft tissue in air, with padding outside the field of view."""
    radius = np.hypot(*np.mgrid[:SIDE, :SIDE] - SIDE // 2)
    values = np.where(radius < 180, 1064, 24) + np.random.default_rng(0).normal(0, 15, radius.shape)
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file.SOPClassUID, file.Modality, file.SeriesInstanceUID = uid.CTImageStorage, "CT", uid.generate_uid()
    file.ImageOrientationPatient, file.PixelSpacing, file.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [1, 1], [0, 0, 0]
    file.RescaleSlope, file.RescaleIntercept = 1, -1024
    file.set_pixel_data(np.where(radius < SIDE // 2, values, -2000).astype(np.int16), "MONOCHROME2", 16)
    file.add_new("PixelPaddingValue", "SS", -2000)
    file.save_as(path, enforce_file_format=True)
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(syntax)))
    change.SetInput(reader.GetImage())
    change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    writer.Write()
    return pydicom.dcmread(path)


def write_case(folder: Path, file: pydicom.Dataset, slices: int, shift: int) -> None:
    """`shift` changes the values, so that no two cases are copies."""
    (folder / "ct").mkdir(parents=True)
    for level in range(slices):
        file.ImagePositionPatient, file.SOPInstanceUID = [0, 0, level], uid.generate_uid()
        file.RescaleIntercept = -1024 + shift
        file.save_as(folder / "ct" / f"{level}.dcm")
    mask = np.zeros((SIDE, SIDE, slices), np.uint8, order="F")
    mask[200:300, 200:300, slices // 3 : slices // 2] = 1
    nibabel.save(nibabel.Nifti1Image(mask, np.diag([-1, -1, 1, 1])), folder / "seg.nii.gz")


def measure(*command: object) -> tuple[float, float, float]:
    """Seconds, seconds of CPU, and peak MiB."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=300)
    parser.add_argument("--syntaxes", nargs="*", choices=SYNTAXES, default=list(SYNTAXES))
    parser.add_argument("--cases", type=int, default=4, help="For the check of memory.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        for name in arguments.syntaxes:
            shutil.rmtree(data, ignore_errors=True)
            file = compressed_slice(Path(scratch, "slice.dcm"), SYNTAXES[name])
            write_case(data / "case0", file, arguments.slices, 0)
            runs = {reader: measure(sys.executable, "-c", code, data / "case0/ct") for reader, code in READERS.items()}
            fastest = min(seconds for seconds, _, _ in runs.values())
            runs["fedward"] = measure(COMMAND, "data", "check", data)
            for reader, (seconds, cpu, memory) in runs.items():
                figures = f"{seconds:>5.1f} s {seconds / fastest:>5.2f}× {cpu:>5.1f} s of CPU {memory:>5.0f} MiB"
                print(f"{name:<14} {reader:<10} {figures}", flush=True)
        if arguments.cases > 1:
            for number in range(1, arguments.cases):
                write_case(data / f"case{number}", file, arguments.slices, number)
            print(f"{arguments.cases} cases: {measure(COMMAND, 'data', 'check', data)[2]:.0f} MiB")


if __name__ == "__main__":
    main()
