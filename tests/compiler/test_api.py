import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxc
from harness import parse, weighty
from onnxc.ir.tensors import OpenFile

RELEASED_PASSES = (
    "type-inference scalar-promotion comparison-legalization opset-downgrade clean-up".split()
)
BLOCKED = "(string[N] x) => (string[N] y) { y = StringConcat(x, x) }"


def test_message_bytes_and_path_give_the_same_and_stay_unchanged(tmp_path):
    model = weighty()
    data = model.SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data)
    sources = model, data, tmp_path / "m.onnx", str(tmp_path / "m.onnx")
    assert (
        len({onnxc.compile(each, target_opset=8).model.SerializeToString() for each in sources})
        == 1
    )
    assert model.SerializeToString() == data


@pytest.mark.parametrize(
    ("opset", "ir_version"), [(7, 3), (9, 4), (11, 6), (13, 7), (17, 8), (21, 10)]
)
def test_ir_version_is_the_one_that_came_with_the_opset(opset, ir_version):
    assert onnxc.compile(weighty(), opset).model.ir_version == ir_version


def test_ir_version_alone_picks_the_opset():
    model = onnxc.compile(weighty(), ir_version=7).model
    assert (model.ir_version, model.opset_import[0].version) == (7, 14)


def test_the_stages_one_by_one_equal_compile():
    module = onnxc.lift(weighty())
    with pytest.raises(onnxc.CompileError, match="HardSwish-14 'y' is not legal at opset 8"):
        onnxc.lower(onnxc.lift(weighty()), 8)
    for name in RELEASED_PASSES:
        onnxc.run_pass(module, name, target_opset=8)
    assert onnxc.lower(module, 8).model == onnxc.compile(weighty(), 8).model


def test_dry_run_returns_blockers_and_the_lowest_opset():
    result = onnxc.compile(parse(BLOCKED), 13, dry_run=True)
    assert ([each.kind for each in result.diagnostics], result.lowest_opset) == (["blocker"], 20)
    with pytest.raises(onnxc.CompileError):
        _ = result.model


def test_errors_cross_process_boundaries():
    with pytest.raises(onnxc.CompileError) as caught:
        onnxc.compile(parse(BLOCKED), 13)
    assert pickle.loads(pickle.dumps(caught.value)).diagnostics == caught.value.diagnostics


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_opset": 6}, "from 7 to"),
        ({"target_opset": 13, "without": "Gleu"}, "did you mean 'Gelu'"),
        ({"target_opset": 13, "without_types": "bool"}, "bool cannot be removed"),
        ({"target_opset": 13, "runtime": "onnxruntime-1.2.0"}, "opsets up to 11"),
        ({"runtime": "onnxrunime-1.6"}, "did you mean 'onnxruntime'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(onnxc.OptionError, match=message):
        onnxc.compile(weighty(), **options)


def test_the_docs_list_exactly_what_is_public():
    page = (Path(__file__).parents[2] / "docs/api.md").read_text()
    assert set(re.findall(r"`onnxc\.(\w+)", page)) - {"__version__"} == set(onnxc.__all__)
    assert all(getattr(onnxc, name) for name in onnxc.__all__)


def test_reading_the_arguments_imports_nothing_heavy():
    program = "import sys, onnxc.cli; print({'numpy', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_an_older_ir_version_takes_away_the_types_that_came_later():
    text = """(float[2] x) => (float[2] y) <float8e5m2[2] w = {60,64}> {
        f = Cast<to=1>(w)  y = Add(x, f) }"""
    model = onnxc.compile(parse(text), 21, ir_version=8).model
    assert (model.ir_version, [each.data_type for each in model.graph.initializer]) == (8, [1])


def test_the_first_compiles_of_a_process_may_come_from_many_threads():
    program = """
import sys, onnxc
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
def compiled(_):
    return onnxc.compile(sys.argv[1], 8).model.SerializeToString()
print(len({*ThreadPoolExecutor(8).map(compiled, range(8)), compiled(0)}))"""
    example = Path(__file__).parents[2] / "docs/example.onnxtxt"
    assert subprocess.check_output([sys.executable, "-c", program, example], text=True) == "1\n"


def test_a_dry_run_closes_the_files_of_each_try(tmp_path, monkeypatch):
    onnx.save(parse(BLOCKED), tmp_path / "m.onnx")
    files, start = [], OpenFile.__init__
    monkeypatch.setattr(OpenFile, "__init__", lambda *a: files.append(a[0]) or start(*a))
    assert onnxc.compile(tmp_path / "m.onnx", 13, dry_run=True).lowest_opset == 20
    assert len(files) > 10 and sum(not each.stream.closed for each in files) == 1


@pytest.mark.parametrize(
    "text",
    [
        "(float[N,3] x) => (float[N,3] y) <int64 a = {1}> { y = CumSum(x, a) }",
        "(float[4] x, float[1] u) => (float[4] y) <int64[1,1] i = {2}> { y = ScatterND(x, i, u) }",
        "(float[N,3] x) => (float[N,3] y) { y = Trilu(x) }",
    ],
)
def test_numpy_may_default_to_int32_as_it_did_on_windows(monkeypatch, text):
    def narrow(make):
        def made(data, *arguments, **options):
            array = make(data, *arguments, **options)
            is_told = hasattr(data, "dtype") or "dtype" in options or np.int64 in arguments
            fits = array.dtype == np.int64 and (array == array.astype(np.int32)).all()
            return array.astype(np.int32) if fits and not is_told else array

        return made

    right = onnxc.compile(parse(text), 8).model
    for name in ("arange", "array", "asarray"):
        monkeypatch.setattr(np, name, narrow(getattr(np, name)))
    assert onnxc.compile(parse(text), 8).model == right
