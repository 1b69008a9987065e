"""Ways of using an operator that a consumer may get wrong, by the names that target files use.

The rules in passes/rules/workarounds work around them.
"""

from __future__ import annotations

from onnxc.support.declarations import declared_in
from onnxc.target.features import (
    control_flow,
    detection,
    fusions,
    importers,
    kernels,
    layouts,
    levels,
    quantized,
    sizes,
    tracers,
    units,
    windows,
)
from onnxc.target.features.feature import Feature

FEATURES = {
    each.name: each
    for module in (
        kernels,
        windows,
        importers,
        control_flow,
        quantized,
        units,
        levels,
        detection,
        fusions,
        layouts,
        sizes,
        tracers,
    )
    for each in sorted(declared_in(module, Feature), key=lambda each: each.name)
}
