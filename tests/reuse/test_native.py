"""What native code and other programs read is out of sight, so that code is noticed and its kernels are not reused."""

import subprocess

import numpy as np
import pytest

from contract.compile import nvcc
from contract.compile.objects import compile_object
from contract.dependencies.native import reads_of_linking, reads_of_object
from contract.dependencies.states import ENVIRONMENT
from contract.spec.sources import read_source
from tests.reuse.test_results import HERE, Transcript, host_project
from tests.reuse.tools import LAUNCH_PY, after_all_writes, checked, edited, stale
from tests.support import needs_nvcc, write_files

pytestmark = needs_nvcc

C_FILES = {
    "opens": "void* fopen(const char*, const char*);\nvoid* table(char* name) { return fopen(name, name); }\n",
    "asks": 'char* getenv(const char*);\nchar* mode(void) { return getenv("SCALE_MODE"); }\n',
    "plain": "int one(void) { return 1; }\n",
}
NEVER_REUSED = {
    "ctypes": "import ctypes\nctypes.CDLL(HERE + '/libopens.so')\n",
    "linked": "import ctypes\nctypes.CDLL(HERE + '/liblinked.so')\n",
    "libc": "import ctypes\nctypes.CDLL(None)\n",
    "by-name": "__import__('safe' + 'tensors')\n",
    # The second finds the package imported by the first, in the same worker.
    **{f"wrapped-{n}": "import wraps\n" for n in (1, 2)},
    "program": "import starts\nstarts.run()\n",
    "spawned": "import multiprocessing.util\nmultiprocessing.util.spawnv_passfds(b'/bin/true', ['true'], [])\n",
    "mapped": "def table():\n    return torch.from_file(HERE + '/table.bin')\n",
}
REUSED = {
    "plain": "import ctypes, pure\nctypes.CDLL(HERE + '/libplain.so')\nctypes.CDLL('libm.so.6')\n",
    "asks": "import ctypes\nctypes.CDLL(HERE + '/libasks.so')\n",
    "lists": "[name for name in os.environ if name.startswith('SCALE_')]\n",
    "memmap": "import numpy\nnumpy.memmap(HERE + '/table.bin', mode='r')\nnumpy.fromfile(HERE + '/other.bin')\n",
    "database": "import sqlite3\nsqlite3.connect(f'file:{HERE}/table.db?mode=ro', uri=True)\n",
    "looks": "os.access(HERE + '/one', os.R_OK), os.path.lexists(HERE + '/two')\n",
    "searches": "import searches\nsearches.find(HERE)\n",
}
PACKAGES = {
    "pure": "",
    "wraps": "import safetensors.numpy\n",
    "starts": "import subprocess\ndef run():\n    subprocess.run('true')\n",
    "searches": "import os\ndef find(folder):\n    return os.path.exists(folder + '/settings.toml')\n",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    launchers = {f"by_{name}": HERE + text + LAUNCH_PY for name, text in (NEVER_REUSED | REUSED).items()}
    files = {f"{name}.c": text for name, text in C_FILES.items()} | {"table.bin": "1", "other.bin": "", "table.db": ""}
    files |= {f"env/site-packages/{name}.py": text for name, text in PACKAGES.items()}
    folder = host_project(tmp_path_factory.mktemp("project"), launchers, files=files)
    builds = {name: [f"{name}.c"] for name in C_FILES}
    builds["linked"] = ["plain.c", "-L.", f"-Wl,--no-as-needed,-rpath,{folder}", "-lopens"]
    for name, inputs in builds.items():
        subprocess.run(
            [nvcc.find_cxx(), "-shared", "-fPIC", "-o", f"lib{name}.so", "-xc", *inputs], cwd=folder, check=True
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "env/site-packages")
        patch.delenv("PYTEST_CURRENT_TEST")
        report = checked(folder, display := Transcript())
        assert report.exit_code == 0
        yield folder, display.lines


def newly_stale(folder, monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    return {name.removeprefix("by_") for name in stale(folder)} ^ NEVER_REUSED.keys()


def test_just_those_that_read_out_of_sight_are_never_reused(project, monkeypatch):
    folder, lines = project
    assert newly_stale(folder, monkeypatch) == set()
    assert "demo/by_ctypes is never reused, because libopens.so can read files by itself, with `fopen`" in lines


@pytest.mark.parametrize(
    ("file", "dependant"),
    [
        ("table.bin", "memmap"),
        ("other.bin", "memmap"),
        ("table.db", "database"),
        ("table.db-wal", "database"),
        ("one", "looks"),
        ("two", "looks"),
        ("settings.toml", "searches"),
    ],
)
def test_a_read_that_can_be_followed(project, monkeypatch, file, dependant):
    with edited(project[0] / file, np.ones(2).tobytes()):
        assert newly_stale(project[0], monkeypatch) == {dependant}


def test_code_that_may_read_any_variable(project, monkeypatch):
    monkeypatch.setenv("SCALE_MODE", "fast")
    assert newly_stale(project[0], monkeypatch) == {"asks", "lists"}


def test_what_a_cpp_object_gives_away(tmp_path):
    text = '#include <fstream>\n#include <cstdlib>\nint f() { return std::ifstream(getenv("TABLE")).get(); }'
    subprocess.run([nvcc.find_cxx(), "-c", "-xc++", "-", "-o", tmp_path / "f.o"], input=text.encode(), check=True)
    found = reads_of_object((tmp_path / "f.o").read_bytes(), "it")
    assert {each.subject for each in found} == {
        ENVIRONMENT.subject,
        "it can read files by itself, with `basic_ifstream`",
    }


def test_a_library_that_a_flag_names():
    (found,) = reads_of_linking(["-lm", "-lpthread", "-ltables"], "it")
    assert "-ltables" in found.subject


def test_a_build_is_made_again_once_a_header_is_shadowed(tmp_path, monkeypatch):
    text = '#include <lib/value.h>\n#if __has_include(<more.h>)\n#define VALUE "more"\n#endif\nchar* v = VALUE;\n'
    write_files(
        tmp_path,
        {"src/unit.c": text, "last/lib/value.h": '#include "deep.h"\n', "last/deep.h": '#define VALUE "old"\n'},
    )
    monkeypatch.setenv("CPATH", f"{tmp_path}/first:{tmp_path}/last")

    def built():
        after_all_writes()
        return compile_object(read_source(tmp_path / "src/unit.c"), "", "the host", with_torch=False).content

    assert b"old\0" in built()
    for file, value in {"last/lib/deep.h": "beside", "first/lib/value.h": "earlier", "first/more.h": "more"}.items():
        write_files(tmp_path, {file: f'#define VALUE "{value}"\n'})
        assert f"{value}\0".encode() in built()
    (tmp_path / "first/lib/notes.txt").touch()
    monkeypatch.setattr(nvcc, "run", None)
    assert b"more\0" in built()


def test_a_header_that_is_saved_during_the_build(tmp_path, monkeypatch):
    write_files(tmp_path, {"src/unit.c": "#include <value.h>\n", "far/value.h": 'const char* value = "old";\n'})
    monkeypatch.setenv("CPATH", f"{tmp_path}/far")
    source, own_run = read_source(tmp_path / "src/unit.c"), nvcc.run
    nvcc.identity()
    after_all_writes()

    def run_and_save(*arguments):
        done = own_run(*arguments)
        (tmp_path / "far/value.h").write_text('const char* value = "new";\n')
        return done

    monkeypatch.setattr(nvcc, "run", run_and_save)
    first, second = (compile_object(source, "", "the host", with_torch=False).content for _ in range(2))
    assert b"old\0" in first and b"new\0" in second
