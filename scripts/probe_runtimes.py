"""Generates the onnxruntime tables in compiler/target/consumers by running the real releases.

    python scripts/probe_runtimes.py FOLDER [RELEASE...]

FOLDER holds a Python 3.7 with numpy in `python/`, and each old release in a folder of its name;
docs/targets.md says how to make it. The installed onnxruntime is probed as well.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from onnxc.dialects.onnx.opsets import release_of
from onnxc.dialects.onnx.traits import BROADCASTING, RANDOM
from onnxc.ir.dtypes import Array, DType
from onnxc.ir.schemas import Schema
from onnxc.target.features import FEATURES
from onnxc.target.files import FORMAT, SHIPPED
from probing import samples, worker
from probing.entries import Entry, explain
from probing.quirks import MISSING, QUIRKS, Quirk
from probing.registry import TODAY, allowed_dtypes, registered, schemas_up_to, unsampled
from probing.samples import Sample

OPSETS = {
    "0.1.4": 8, "0.3.0": 9, "0.5.0": 10, "1.2.0": 11, "1.4.0": 12, "1.6.0": 13, "1.8.1": 14,
    "1.10.0": 15, "1.12.1": 17, "1.14.1": 18, "1.32.0": 28,
}  # fmt: skip
"""The newest opset that each release supports, from its release notes."""

_MIXING = ("ConvInteger", "MatMulInteger", "OneHot", "Pow", "QLinearConv", "QLinearMatMul")
_VARIANTS = 8
_EXTERNAL_DATA_SINCE = 13  # Earlier releases cannot read it, or their optimizers cannot.

Outputs = list[Array] | str


class Prober:
    def __init__(self, folder: Path) -> None:
        self.folder, self.base = folder, samples.base_samples()
        self.outputs: dict[tuple[str, Sample | Quirk], Outputs] = {}
        self.retyped = cache(lambda sample: list(samples.retyped(sample)))
        self.with_special_values = cache(lambda sample: list(samples.with_special_values(sample)))

    def run(self, release: str, batch: Iterable[Sample | Quirk]) -> None:
        todo = [each for each in batch if (release, each) not in self.outputs]
        jobs = [
            (
                each.model(OPSETS[release]).SerializeToString(),
                {k: worker.pack(v) for k, v in each.feed.items()},
            )
            for each in todo
        ]
        python, environment = Path(sys.executable), os.environ | {"OMP_NUM_THREADS": "1"}
        if release != TODAY:
            python = self.folder / "python/bin/python"
            environment["PYTHONPATH"] = str(self.folder / release)
        with tempfile.TemporaryDirectory() as scratch:
            asked, answered = Path(scratch, "jobs"), Path(scratch, "results")
            asked.write_bytes(pickle.dumps(jobs, protocol=4))
            command = [python, Path(worker.__file__), asked, answered]
            subprocess.run(command, env=environment, check=True, stderr=subprocess.DEVNULL)
            for sample, found in zip(todo, pickle.loads(answered.read_bytes()), strict=True):
                arrays = found if isinstance(found, str) else list(map(worker.unpack, found))
                self.outputs[release, sample] = arrays

    def works(self, release: str, sample: Sample) -> bool:
        """It runs, and agrees with ONNX's expected values or with today's release."""
        got, today = self.outputs[release, sample], self.outputs[TODAY, sample]
        known = [each for each in (sample.want, today) if isinstance(each, list)]
        if isinstance(got, str):
            return False
        return not known or sample.schema.kind in RANDOM or any(_agree(got, k) for k in known)

    def table(self, release: str, quirks: list[Quirk]) -> dict[Schema, Entry]:
        schemas = [each for each in schemas_up_to(OPSETS[release]) if each in self.base]
        base = [sample for schema in schemas for sample in self.base[schema]]
        for each in (TODAY, release):
            self.run(each, base)
        varied = {schema: self.varied(release, schema) for schema in schemas}
        special = {schema: self.special(release, schema) for schema in schemas}
        extra = [row[-1] for rows in (*varied.values(), *special.values()) for row in rows]
        for each in (TODAY, release):
            self.run(each, extra)

        entries = {}
        for schema in schemas_up_to(OPSETS[release]):
            known = [each for each in quirks if each.concerns(schema)]
            if schema not in self.base:
                entry = unsampled(schema)
            else:
                entry = self.entry(release, schema, varied[schema], special[schema], known)
            if entry is not None:
                entry.avoid = list(dict.fromkeys(entry.avoid + [each.feature for each in known]))
                entries[schema] = entry
        self.drop_failing_combinations(release, entries)
        return {schema: entry for schema, entry in entries.items() if MISSING not in entry.avoid}

    def drop_failing_combinations(self, release: str, entries: dict[Schema, Entry]) -> None:
        """Some kernels exist for pairs or triples of types. Keeps types that work in every mix."""
        trials = {
            schema: samples.mixed(self.base[schema][-1], entry.types)
            for schema, entry in entries.items()
            if release != TODAY and schema.kind in _MIXING and schema in self.base
        }
        self.run(release, (sample for rows in trials.values() for _, sample in rows))
        for schema, rows in trials.items():
            failing = [mix for mix, each in rows if isinstance(self.outputs[release, each], str)]
            working = Counter(pair for mix, _ in rows if mix not in failing for pair in mix)
            while failing:
                variable, dtype = worst = min(
                    (p for mix in failing for p in mix), key=working.__getitem__
                )
                entries[schema].types.setdefault(
                    variable, allowed_dtypes(schema, variable)
                ).discard(dtype)
                failing = [mix for mix in failing if worst not in mix]

    def quirks(self, release: str) -> list[Quirk]:
        self.run(release, QUIRKS)
        found = [
            (each, self.outputs[release, each]) for each in QUIRKS if each.opset <= OPSETS[release]
        ]
        return [each for each, got in found if isinstance(got, str) or not _agree(got, [each.want])]

    def varied(self, release: str, schema: Schema) -> list[tuple[str, DType, Sample]]:
        """Every variable's types, on a few working samples with different attributes and inputs."""
        base = self.base[schema]
        working = [each for each in base if self.works(release, each)] or base
        by_size = sorted(working, key=lambda each: sum(array.size for array in each.data.values()))
        unlike = {_switches(each): each for each in by_size}
        return [row for sample in list(unlike.values())[:_VARIANTS] for row in self.retyped(sample)]

    def special(self, release: str, schema: Schema) -> list[tuple[str, Sample]]:
        working = [each for each in self.base[schema] if self.works(release, each)]
        if release == TODAY or not working or not _is_elementwise(working[0]):
            return []
        floats = [rows for each in working if (rows := self.with_special_values(each))]
        floats.sort(key=lambda rows: sum(array.size for array in rows[0][1].data.values()))
        return floats[0] + floats[-1] if floats else []  # The scalar code, and the vector code.

    def entry(
        self,
        release: str,
        schema: Schema,
        varied: list[tuple[str, DType, Sample]],
        special: list[tuple[str, Sample]],
        quirks: list[Quirk],
    ) -> Entry | None:
        entry = Entry(
            avoid=sorted({name for name, each in special if not self.works(release, each)})
        )
        types: dict[str, set[DType]] = defaultdict(set)
        for variable, dtype, sample in varied:
            types[variable] |= {dtype} if self.works(release, sample) else set()
        good = [each for each in self.base[schema] if self.works(release, each)]
        for variable, found in types.items():
            found |= {dtype for each in good if (dtype := each.dtype(variable))} - {
                DType.INT32,
                DType.INT64,
            }
        for variable, dtype, sample in varied:
            runs_today = not isinstance(self.outputs[TODAY, sample], str)
            if good and runs_today and not self.works(release, sample):
                types[variable].discard(dtype)
        if not (good or any(types.values())):
            return None
        for variable, found in types.items():
            allowed = allowed_dtypes(schema, variable)
            found |= allowed & registered(schema, variable, release)
            if schema.kind == "Cast" and variable == "T2" and DType.STRING in types["T1"]:
                found.add(DType.STRING)
            if found != allowed:
                entry.types[variable] = found
        # Today's release is only a preference: what it gets wrong, it gets wrong in a source too.
        bad = [
            each
            for each in self.base[schema]
            if release != TODAY
            and each not in good
            and (schema.kind != "Cast" or each.output_dtypes[0] in types["T2"])
            and all(each.dtype(variable) in (None, *found) for variable, found in types.items())
        ]
        good += [each for _, _, each in varied if self.works(release, each)][:1]
        for sample in bad:
            op = sample.op()
            if any(each.explains(op) for each in quirks):
                continue
            if not explain(entry, op, [each.op() for each in good]):
                print(f"  {schema} counts as missing: {sample.name}: {self.why(release, sample)}")
                return None
        return entry

    def why(self, release: str, sample: Sample) -> str:
        found = self.outputs[release, sample]
        return found[-160:] if isinstance(found, str) else "wrong result"


def _switches(sample: Sample) -> object:
    """What may select another code path of a kernel."""
    flags = [(each.name, each.s or each.i) for each in sample.node.attribute if each.i in (0, 1)]
    return len(sample.data), *flags


def _is_elementwise(sample: Sample) -> bool:
    shapes = {sample.data[sample.node.input[0]].shape} if sample.node.input else set()
    is_unary = len(sample.schema.inputs) == 1 and all(
        each.kind == onnx.AttributeProto.FLOAT for each in sample.schema.attributes.values()
    )
    same_shape = sample.want is not None and shapes == {sample.want[0].shape}
    return (
        same_shape
        and (is_unary or sample.schema.kind in BROADCASTING | {"Clip"})
        and sample.schema.kind not in RANDOM
    )


def _agree(got: list[Array], want: list[Array]) -> bool:
    def same(a: Array, b: Array) -> bool:
        if a.shape != b.shape or b.dtype.kind != "f":
            return bool(a.shape == b.shape and a.tolist() == b.tolist())
        slack = 1e-2 if b.dtype == np.float16 else 1e-3
        peak = float(np.abs(b[np.abs(b) < 1e4]).max(initial=1))
        return bool(np.allclose(a, b, slack, slack * peak / 10, equal_nan=True))

    return len(got) == len(want) and all(map(same, got, want))


def write(release: str, entries: dict[Schema, Entry], quirks: list[Quirk]) -> None:
    opset, general = OPSETS[release], [each.feature for each in quirks if not each.kinds]
    lines = [
        "# Generated by scripts/probe_runtimes.py. Do not edit.",
        f"format = {FORMAT}",
        f'name = "onnxruntime-{release}"',
        f"opset = {opset}",
        f"ir_version = {release_of(opset)[0]}",
        f"inline_weights = {json.dumps(opset < _EXTERNAL_DATA_SINCE)}",
        *(f"{name} = true" for name in general if name not in FEATURES),
        f"avoid = {json.dumps([name for name in general if name in FEATURES])}",
        "allowed = []",
        "",
        "[operators]",
        *(f'"{schema}" = {entry}' for schema, entry in entries.items()),
    ]
    (SHIPPED / f"onnxruntime-{release}.toml").write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("releases", nargs="*", default=list(OPSETS))
    arguments = parser.parse_args()
    prober = Prober(arguments.folder)
    for release in arguments.releases:
        print(release, flush=True)
        quirks = prober.quirks(release)
        write(release, prober.table(release, quirks), quirks)


if __name__ == "__main__":
    main()
