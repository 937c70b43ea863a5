"""One worker checks a project once. Then each thing that a kernel depends on is changed in turn."""

import io
import json
import os
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from contract.compile import nvrtc
from contract.compile.cache import cache_folder
from contract.dependencies import states
from contract.devices.machine import CPU
from tests.reuse.tools import BOUND, LAUNCH_PY, ON_THE_HOST, checked, edited, stale
from tests.support import SCALE_CU, write_project

ONES = np.ones(6, np.float32)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def reference(*body, head=""):
    lines = "".join(f"    {line}\n" for line in body)
    return f"import os\nHERE = os.path.dirname(__file__)\n{head}\ndef scale(x, w):\n{lines}    return x * w\n"


REFERENCES = {
    "eager": reference(head="import at_once"),
    # The second of each pair finds the work done by the first, in the same worker.
    "lazy-1": reference("from outer.inner import late"),
    "lazy-2": reference("import importlib", "importlib.import_module('outer.inner.late')"),
    "table-1": reference("__import__('tables').table()"),
    "table-2": reference("__import__('tables').table()"),
    **{f"memoised-{n}": reference("import memo", "memo.load(HERE + '/gain.npy')") for n in (1, 2)},
    "installed-1": reference("import bought", "bought.settings(HERE + '/settings.txt')"),
    "installed-2": reference("import bought", "bought.settings(HERE + '/settings.txt')"),
    "optional": reference("try: import faster", "except ImportError: pass"),
    "by-path": reference("import runpy", "runpy.run_path(HERE + '/script.py')"),
    **{f"zipped-{n}": reference("import sys", "sys.path += [HERE + '/more.zip']", "import inside") for n in (1, 2)},
    "probes": reference("os.path.exists(HERE + '/override.txt')"),
    "measures": reference("os.path.getsize(HERE + '/sized.bin')"),
    "dates": reference("os.path.getmtime(HERE + '/v1')"),
    "in-a-cache": reference("open(HERE + '/build/gain.txt').read()"),
    "resolves": reference("open(os.path.realpath(HERE + '/latest')).read()"),
    "climbs": reference("open(HERE + '/data/../latest').read()"),
    "globs": reference("import glob", "glob.glob(HERE + '/data/*.txt')"),
    "variable": reference("os.environ.get('SCALE_MODE')"),
    "native": reference("import ctypes", "ctypes.CDLL(HERE + '/native.so')"),
    "logs": reference("open(HERE + '/calls.log', 'a').write('.')"),
}
KERNELS = {
    "cuda": {"include": ["first", "second"], "defines": {"TILE": 1}},
    "partner": {"source": "partner.cu"},
    "form": {"source": "form.cu", "same_as": "partner"},
    "alike": {"like": "cuda"},
    "weights": ON_THE_HOST | {"inputs": {"x": "f32[rows, n]", "w": "f32[n] = w.npy"}},
    **{
        f"shard-{n}": ON_THE_HOST | {"inputs": {"x": "f32[rows, n]", "w": "f32[n] = m.safetensors.index.json:w"}}
        for n in (1, 2)
    },
    "derived": ON_THE_HOST | {"derived": {"twice": "f32[n] = derive.py:twice"}},
    "launcher": ON_THE_HOST | {"launch": "own_launch.py:scale"},
    **{name: ON_THE_HOST | {"reference": f"{name}.py:scale"} for name in REFERENCES},
}
CONTROLS = {"planted": {"of": "cuda", "expect": "bound", "replace": {"* w[i]": "+ w[i]"}}}
FILES = {
    "kernel.cu": '#include "tile.h"\n' + SCALE_CU,
    "partner.cu": SCALE_CU,
    "form.cu": SCALE_CU,
    "first/unused.h": "",
    "second/tile.h": '#include "nested.h"\n',
    "second/nested.h": '// one\n#if __has_include("tuned.h")\n#endif\n',
    "launch.py": LAUNCH_PY,
    "own_launch.py": "import sys, os\nsys.path.append(os.path.dirname(__file__) + '/vendor')\nimport far\n" + LAUNCH_PY,
    "vendor/far.py": "",
    "derive.py": "def twice(w):\n    return w + w\n",
    "at_once.py": "",
    "outer/inner/late.py": "from . import later\n",
    "outer/inner/later.py": "",
    "tables.py": "import functools, os, numpy\n@functools.cache\ndef table():\n"
    "    return numpy.load(os.path.dirname(__file__) + '/table.npy')\n",
    "env/site-packages/memo.py": "import functools, numpy\nload = functools.cache(numpy.load)\n",
    "build/gain.txt": "",
    "script.py": "",
    "settings.txt": "",
    "data/a.txt": "",
    "notes.txt": "",
    "sized.bin": "",
    "v1": "1",
    "v2": "2",
    "m.safetensors.index.json": json.dumps({"weight_map": {"w": "m-1.safetensors"}}),
    "env/site-packages/bought.py": "import functools\n@functools.cache\ndef settings(file):\n"
    "    return open(file).read()\n",
    **{f"{name}.py": text for name, text in REFERENCES.items()},
}
EVERY = {*KERNELS, *CONTROLS}
OF_THE_SOURCE = {"cuda", "alike", "planted"}
COMMENT = "# more\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("project"), KERNELS, CONTROLS, FILES)
    for name in ("w.npy", "table.npy", "gain.npy"):
        np.save(folder / name, ONES)
    safetensors.numpy.save_file({"w": ONES}, folder / "m-1.safetensors")
    shutil.copy(np.fft._pocketfft_umath.__file__, folder / "native.so")
    (folder / "latest").symlink_to("v1")
    with zipfile.ZipFile(folder / "more.zip", "w") as archive:
        archive.writestr("inside.py", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "env/site-packages")
        patch.setenv("TRITON_CACHE_DIR", str(folder / "build"))
        report = checked(folder, is_wanted=False)
        assert report.exit_code == 0 and stale(folder) == set()
        yield folder


@pytest.mark.parametrize(
    ("file", "change", "dependants"),
    [
        ("notes.txt", "anything", set()),
        ("calls.log", "", set()),
        ("first/unused.h", "// two", set()),
        ("contract.yaml", ("version: 1", "# every line moves\nversion: 1"), set()),
        ("kernel.cu", ("row =", "row  ="), OF_THE_SOURCE),
        ("second/nested.h", ("one", "two"), OF_THE_SOURCE),
        ("first/tile.h", "// found before the other", OF_THE_SOURCE),
        ("first/tuned.h", "// only asked for", OF_THE_SOURCE),
        ("partner.cu", ("row =", "row  ="), {"partner", "form"}),
        ("form.cu", ("row =", "row  ="), {"form"}),
        ("contract.yaml", ("TILE: 1", "TILE: 2"), OF_THE_SOURCE),
        ("contract.yaml", ("+ w[i]", "/ w[i]"), {"planted"}),
        ("contract.yaml", ("expect: bound", "expect: bound\n        by: crash"), {"planted"}),
        ("contract.yaml", ("same_as: partner", "same_as: partner\n        tolerance: {ulp: 1}"), {"form"}),
        ("contract.yaml", ("source: partner.cu", "source: partner.cu\n        flags: -DX"), {"partner", "form"}),
        ("contract.yaml", ("rows: 3", "rows: 4"), EVERY),  # through an anchor
        ("contract.yaml", ("version: 1", "version: 1\ntargets: [sm_80]"), EVERY),
        ("w.npy", npy(2 * ONES), {"weights"}),
        ("m-1.safetensors", safetensors.numpy.save({"w": 2 * ONES}), {"shard-1", "shard-2"}),
        ("derive.py", ("w + w", "w * 2"), {"derived"}),
        ("own_launch.py", ("x * w", "w * x"), {"launcher"}),
        ("vendor/far.py", COMMENT, {"launcher"}),
        ("eager.py", ("x * w", "w * x"), {"eager"}),
        ("at_once.py", COMMENT, {"eager"}),
        ("outer/inner/later.py", COMMENT, {"lazy-1", "lazy-2"}),
        ("tables.py", ("numpy.load", "numpy. load"), {"table-1", "table-2"}),
        ("table.npy", npy(2 * ONES), {"table-1", "table-2"}),
        ("gain.npy", npy(2 * ONES), {"memoised-1", "memoised-2"}),
        ("build/gain.txt", "2", {"in-a-cache"}),
        ("script.py", COMMENT, {"by-path"}),
        ("override.txt", "", {"probes"}),
        ("sized.bin", "more", {"measures"}),
        ("data/b.txt", "", {"globs"}),
        ("settings.txt", "more", EVERY),
        ("more.zip", "", EVERY),
        ("faster.py", "", EVERY),
        ("far.py", "# found before vendor/far.py", EVERY),
        ("bought.py", "# found before the installed one", EVERY),
        ("env/site-packages/new-1.0.dist-info", "", EVERY),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_an_edit_makes_just_its_dependants_stale(project, file, change, dependants):
    with edited(project / file, change):
        assert stale(project) == dependants


def test_a_native_library(project):
    with edited(project / "native.so", (project / "native.so").read_bytes() + b"\0"):
        assert stale(project) == {"native"}


def test_a_link_that_is_led_elsewhere(project):
    for target, dependants in (("v2", {"resolves", "climbs"}), ("v1", set())):
        (project / "latest").unlink()
        (project / "latest").symlink_to(target)
        assert stale(project) == dependants


def test_content_counts_and_not_the_time(project):
    file = project / "script.py"
    before = file.stat()
    file.touch()
    assert stale(project) == set()
    with edited(project / "table.npy", npy(3 * ONES)):
        os.utime(project / "table.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert stale(project) == {"table-1", "table-2"}


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"timeout": 5.0},
        {"machine": replace(CPU, arch="sm_80")},
        {"machine": replace(CPU, driver="13.1")},
        {"selection": replace(BOUND, sanitize=True)},
        {"selection": replace(BOUND, checks=("bound", "rows"))},
        {"selection": replace(BOUND, checks=())},
        {"is_wanted": False},
    ],
    ids=str,
)
def test_an_option_that_changes_what_is_checked(project, options):
    assert stale(project, **options) == EVERY


def test_options_that_change_no_result(project):
    assert stale(project, jobs=3, selection=replace(BOUND, sets=("demo",), only=("form",))) == set()


@pytest.mark.parametrize(
    ("name", "dependants"),
    [("SCALE_MODE", EVERY), ("NVCC_APPEND_FLAGS", EVERY), ("TRITON_INTERPRET", EVERY), ("TMUX_PANE", set())],
)
def test_a_variable(project, monkeypatch, name, dependants):
    monkeypatch.setenv(name, "0")
    assert stale(project) == dependants


def test_the_compiler(project, monkeypatch):
    monkeypatch.setattr(nvrtc, "identity", lambda: "another")
    assert stale(project) == EVERY


def test_the_checkers_own_code(project, monkeypatch):
    own_content = states._content
    monkeypatch.setattr(states, "_content", lambda file: own_content(file) + "!" * file.endswith("gates/verdicts.py"))
    assert stale(project) == EVERY


@pytest.mark.parametrize("ending", ["numpy/lib/_npyio_impl.py", "libllvmlite.so"])
def test_a_library_of_the_checker(project, monkeypatch, ending):
    own_content = states._content
    monkeypatch.setattr(states, "_content", lambda file: own_content(file) + "!" * file.endswith(ending))
    assert stale(project) == EVERY


@pytest.mark.parametrize("damage", [lambda raw: raw[:-9], lambda raw: raw.replace(b"bound", b"boumd") + b"."])
def test_a_damaged_store_is_an_empty_one(project, tmp_path, monkeypatch, damage):
    shutil.copytree(cache_folder() / "results", tmp_path / "results")
    monkeypatch.setattr("contract.dependencies.store.cache_folder", lambda: tmp_path)
    assert stale(project) == set()
    for file in (tmp_path / "results").iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert stale(project) == EVERY


def test_changes_that_cannot_be_undone(project):
    """This comes last."""
    (project / "v1").touch()
    assert stale(project) == {"dates"}
    with edited(project / "env/site-packages/bought.py", ("read()", "read(9)")):
        assert stale(project) == EVERY
