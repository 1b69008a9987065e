"""Inputs that the user gives: mappings, .npz files, or ONNX's `test_data_set` folders."""

from __future__ import annotations

import os
import re
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, ValueInfoProto, numpy_helper

from onnxc.diagnostics import OptionError
from onnxc.ir.protos import read_type
from onnxc.ir.types import TensorType, shapes_conflict
from onnxc.options import suggestion

Feed: TypeAlias = dict[str, Any]
Inputs: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def required_inputs(model: ModelProto) -> list[ValueInfoProto]:
    initialized = {each.name for each in model.graph.initializer}
    return [each for each in model.graph.input if each.name not in initialized]


def given_feeds(inputs: Inputs, model: ModelProto, gone: Collection[str] = ()) -> list[Feed]:
    """They may hold the source's inputs that are `gone`."""
    if isinstance(inputs, Mapping):
        feeds = [dict(inputs)]
    elif not isinstance(inputs, str | os.PathLike):
        feeds = list(map(dict, inputs))
    elif (path := Path(inputs)).is_dir():
        feeds = [load_npz(each) for each in sorted(path.iterdir()) if each.suffix.lower() == ".npz"]
        folders = sorted(path.glob("test_data_set*"))
        if folders or not feeds:
            feeds = [_test_data_set(each, model) for each in folders or [path]]
    else:
        feeds = [load_npz(path)]
    return [_checked({n: d for n, d in feed.items() if n not in gone}, model) for feed in feeds]


def load_npz(path: Path) -> Feed:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            return {name: np.asarray(data) for name, data in archive.items()}
    except OSError as error:
        raise OptionError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise OptionError(f"{path} is not an .npz file of plain arrays: {error}") from None


def save_npz(path: Path, feed: Feed) -> None:
    """Not numpy's savez, to which an input called `file` would be an argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in feed.items():
            array = np.asarray(data)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.save(stream, array.astype(str) if array.dtype == object else array)


def _test_data_set(folder: Path, model: ModelProto) -> Feed:
    infos = required_inputs(model)
    feed: Feed = {}
    for path in folder.glob("input_*.pb"):
        number = re.fullmatch(r"input_(\d+)", path.stem)
        if not number or int(number[1]) >= len(infos):
            raise OptionError(f"{path} matches none of the model's {len(infos)} inputs")
        info = infos[int(number[1])]
        try:
            if info.type.HasField("sequence_type"):
                feed[info.name] = numpy_helper.to_list(
                    onnx.SequenceProto.FromString(path.read_bytes())
                )
            else:
                tensor = onnx.load_tensor(path)
                name = tensor.name if tensor.name in (each.name for each in infos) else info.name
                feed[name] = numpy_helper.to_array(tensor)
        except (OSError, DecodeError, ValueError, TypeError, KeyError) as error:
            raise OptionError(f"cannot read a tensor from {path}: {error}") from None
    return feed


def _checked(feed: Feed, model: ModelProto) -> Feed:
    infos, required = {each.name: each for each in model.graph.input}, required_inputs(model)
    if feed.keys() == {f"arr_{n}" for n in range(len(required))} - infos.keys():
        feed = {info.name: feed[f"arr_{n}"] for n, info in enumerate(required)}
    for name in feed.keys() - infos.keys():
        raise OptionError(f"the model has no input '{name}'{suggestion(name, infos)}")
    for info in required:
        if info.name not in feed:
            raise OptionError(f"the given inputs lack '{info.name}'")
    return {name: _as_declared(data, infos[name]) for name, data in feed.items()}


def _as_declared(data: Any, info: ValueInfoProto) -> Any:
    """numpy's default types are fine, as long as no integer changes on the way."""
    declared = read_type(info.type)
    if not isinstance(declared, TensorType):
        return data
    given = np.asarray(data)
    misfit = f"'{info.name}' is {declared}, and was given {given.dtype}{list(given.shape)}"
    is_text = given.dtype.kind in "OSU"
    if shapes_conflict(declared, TensorType(declared.dtype, given.shape)):
        raise OptionError(misfit)
    if is_text != (declared.dtype.numpy.kind == "O"):
        raise OptionError(misfit)
    with np.errstate(all="ignore"):
        array = (given.astype(str) if is_text else given).astype(declared.dtype.numpy)
    if declared.dtype.is_integral and not np.array_equal(array, given):
        raise OptionError(f"{misfit} with values that do not fit")
    return array
