"""Writes signals as instruments and people do, with other libraries than lwot, and reads them with lwot."""

import io
import wave

import h5py
import nptdms
import numpy as np
import openpyxl
import pytest
import pyuff

from lwot.data.readers import Recording

VALUES = np.random.default_rng(0).normal(size=(2, 60)).round(4)
TIMES = (np.arange(60) - 10) / 2e6


def read(path, content=None):
    """Each channel's values, rate and start, by its name."""
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with Recording(path) as recording:
        return {channel.name: (channel.values(), *channel.clock) for channel in recording.channels}


def channels_of(path, content=None):
    if content is not None:
        path.write_bytes(content.encode())
    with Recording(path) as recording:
        return recording.channels


def assert_holds(channels, clock=(2e6, -5e-6), values=VALUES):
    assert len(channels) == len(values)
    for (actual, *actual_clock), expected in zip(channels.values(), values, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
        assert actual_clock == [clock[0], pytest.approx(clock[1], abs=1e-15)]


def rows(*columns, separator=",", form="{:.9g}"):
    return "".join(
        separator.join(form.format(value) for value in row) + "\n" for row in zip(*columns, strict=True)
    )


def cell(*elements, shape=None):
    """A MATLAB cell array, from its elements in MATLAB's order."""
    array = np.empty(len(elements), object)
    for index, element in enumerate(elements):
        array[index] = element
    return array.reshape(shape or (1, len(elements)), order="F")


def struct_array(*elements):
    array = np.empty((1, len(elements)), [(name, object) for name in elements[0]])
    for index, element in enumerate(elements):
        array[0, index] = tuple(element.values())
    return array


def write_matlab_7_3(path, variables):
    """Takes what scipy.io.savemat takes."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            _write_variable(file, name, value)
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")


def _write_variable(group, name, value):
    if isinstance(value, dict) or getattr(value, "dtype", np.dtype(float)).names:
        kind = "struct"
        node = group.create_group(name)
        fields = list(value) if isinstance(value, dict) else value.dtype.names
        letters = cell(*(np.array(list(field), "S1") for field in fields)).ravel()
        node.attrs.create("MATLAB_fields", letters, dtype=h5py.vlen_dtype(np.dtype("S1")))
        for field in fields:
            if isinstance(value, dict):
                _write_variable(node, field, value[field])
            else:
                _write_references(node, field, value[field])
    elif isinstance(value, str):
        kind = "char"
        node = group.create_dataset(name, data=np.array([[ord(letter)] for letter in value], np.uint16))
    elif np.size(value) == 0:
        kind = "double"
        node = group.create_dataset(name, data=np.zeros(2, np.uint64))
        node.attrs["MATLAB_empty"] = np.uint8(1)
    elif np.asarray(value).dtype == object:
        kind = "cell"
        node = _write_references(group, name, value)
    else:
        array = np.atleast_2d(value)
        kind = {"float64": "double", "float32": "single"}.get(array.dtype.name, array.dtype.name)
        node = group.create_dataset(name, data=array.T)
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    return node


def _write_references(group, name, elements):
    hidden = group.file.require_group("#refs#")
    references = np.empty(elements.shape, h5py.ref_dtype)
    for index in np.ndindex(elements.shape):
        references[index] = _write_variable(hidden, str(len(hidden)), elements[index]).ref
    return group.create_dataset(name, data=references.T, dtype=h5py.ref_dtype)


def write_tdms(path, channels, properties=None, segments=1):
    with nptdms.TdmsWriter(path) as writer:
        for segment in range(segments):
            writer.write_segment(
                [
                    nptdms.ChannelObject(
                        "g", name, np.array_split(values, segments)[segment], properties or {}
                    )
                    for name, values in channels.items()
                ]
            )


def uff_text(values, step, start, is_double=False, filler=None, width=0):
    """Data set 58, by its specification. `filler` completes the last line of numbers."""
    form, on_a_line = ("{:20.12E}", 4) if is_double else ("{:13.5E}", 6)
    lines = []
    for number, channel in enumerate(values, 1):
        lines += ["    -1", "    58", f"ch{number}", "NONE", "NONE", "NONE", "NONE"]
        lines.append(f"{1:5}{0:10}{0:5}{0:10} {'NONE':10}{1:10}{0:4} {'NONE':10}{0:10}{0:4}")
        lines.append(f"{4 if is_double else 2:10}{len(channel):10}{1:10}{start:13.5E}{step:13.5E}{0:13.5E}")
        for kind, label, unit in (
            (17, "Time", "s"),
            (1, "Voltage", "V"),
            (0, "NONE", "NONE"),
            (0, "NONE", "NONE"),
        ):
            lines.append(f"{kind:10}{0:5}{0:5}{0:5} {label:20} {unit:20}")
        cells = [form.format(value) for value in channel]
        if filler is not None:
            cells += [form.format(filler)] * (-len(cells) % on_a_line)
        lines += ["".join(cells[first : first + on_a_line]) for first in range(0, len(cells), on_a_line)]
        lines.append("    -1")
    return "\n".join(line.ljust(width) for line in lines)


def write_uff(path, values, times):
    place = {"rsp_node": 1, "rsp_dir": 0, "ref_node": 0, "ref_dir": 0, "func_type": 1, "abscissa_spacing": 1}
    kinds = {"abscissa_spec_data_type": 17, "ordinate_spec_data_type": 1, "orddenom_spec_data_type": 0}
    sets = [
        pyuff.prepare_58(binary=0, id1=f"ch{number}", data=channel, x=times, **place, **kinds)
        for number, channel in enumerate(values, 1)
    ]
    pyuff.UFF(str(path)).write_sets(sets, "add")


def lvm_text(values, rates, start, x_columns="One"):
    """LabVIEW prints six decimals, or seven digits of a number below 1e-4."""

    def printed(number):
        return f"{number:.6E}" if 0 < abs(number) < 1e-4 else f"{number:.6f}"

    def stating(name, cells):
        gap = "\t\t" if x_columns == "Multi" else "\t"
        return f"{name}\t{gap.join(cells)}\t\n"

    titles = []
    columns = []
    for number, (channel, rate) in enumerate(zip(values, rates, strict=True)):
        if number == 0 or x_columns == "Multi":
            titles.append("X_Value")
            times = start + np.arange(len(channel)) / rate
            columns.append([""] * len(channel) if x_columns == "No" else list(map(printed, times)))
        titles.append(f"ai{number}")
        columns.append(list(map(printed, channel)))
    return (
        f"LabVIEW Measurement\t\nSeparator\tTab\nX_Columns\t{x_columns}\n***End_of_Header***\t\n\t\n"
        + f"Channels\t{len(values)}{chr(9) * (len(titles) - 1)}\n"
        + stating("Samples", [str(len(channel)) for channel in values])
        + stating("X0", [f"{start:.16E}"] * len(values))
        + stating("Delta_X", [printed(1 / rate) for rate in rates])
        + "***End_of_Header***\t\n"
        + "\t".join([*titles, "Comment\n"])
        + rows(*columns, separator="\t", form="{}")
    )


def wav_bytes(counts, rate, width=2):
    """`counts` are (channels, samples), and signed."""
    stored = counts.T + (128 if width == 1 else 0)
    frames = stored.astype("<i4", order="C").reshape(-1, 1).view(np.uint8)[:, :width]
    stream = io.BytesIO()
    with wave.open(stream, "wb") as file:
        file.setparams((len(counts), width, rate, 0, "NONE", ""))
        file.writeframes(frames.tobytes())
    return stream.getvalue()


def write_workbook(path, sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        for row in table:
            sheet.append(list(row))
    book.save(path)
