"""The table of a release of onnxruntime, as the data of a target file."""

from __future__ import annotations

from typing import Any, TypeAlias

from onnxc.dialects.onnx.opsets import release_of
from onnxc.fitting.probing import Prober
from onnxc.fitting.registry import schemas_up_to
from onnxc.target.features import FEATURES
from onnxc.target.files import FORMAT

Table: TypeAlias = dict[str, Any]

_EXTERNAL_DATA_SINCE = 13  # Earlier releases cannot read it, or their optimizers cannot.


def probed_table(prober: Prober) -> Table:
    opset = prober.release.opset
    general = [each.feature for each in prober.quirks if not each.kinds]
    entries = {repr(schema): prober.entry(schema) for schema in schemas_up_to(opset)}
    return {
        "format": FORMAT,
        "name": f"onnxruntime-{prober.release.name}",
        "opset": opset,
        "ir_version": release_of(opset)[0],
        "prefer_onnxruntime": False,
        "inline_weights": opset < _EXTERNAL_DATA_SINCE,
        **{name: True for name in general if name not in FEATURES},
        "avoid": [name for name in general if name in FEATURES],
        "allowed": [],
        "operators": {name: entry.row() for name, entry in entries.items() if entry},
    }
