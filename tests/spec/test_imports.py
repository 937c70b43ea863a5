"""A file imports the same whichever kernels its worker has served. Each test has one worker for all its kernels."""

import os

import pytest

from tests.support import run, write_project

NUMPY = {"source": None, "arrays": "numpy", "launch": "launch.py:scale", "dims": None}
HEAD = "import os, sys\nHERE = os.path.dirname(__file__)\n"


def formula(head, gain="1", lazily=""):
    return f"{HEAD}{head}\ndef scale(x, w):\n    {lazily}\n    return x * w * {gain}\n"


def checked(folder, references, files, **options):
    kernels = {f"k{number}": NUMPY | {"reference": f"{file}:scale"} for number, file in enumerate(references)}
    write_project(folder, kernels, files={"launch.py": formula(""), **references, **files})
    return run(folder, "--reproducers", "", checks=["bound"], **options)


def statuses(ran):
    return [kernel["status"] for kernel in ran.report["kernels"]]


@pytest.mark.parametrize("is_lazy", [False, True], ids=["at once", "in the function"])
def test_modules_of_one_name_stay_apart(tmp_path, is_lazy):
    ways = {
        "{n}/one.py": "from one import GAIN",
        "{n}/two/__init__.py": "from two import GAIN",
        "{n}/three/inner.py": "from three.inner import GAIN",
        "{n}/front/four.py": "sys.path.insert(0, HERE + '/front'); from four import GAIN",
        "{n}/back/five.py": "sys.path.append(HERE + '/back'); from five import GAIN",
        "versions/{n}/sixth.py": "sys.path.insert(0, HERE + '/versions/{n}'); from sixth import GAIN",
    }
    references, files = {}, {}
    for way, (file, line) in enumerate(ways.items()):
        for gain in (1, 2):
            files[file.format(n=gain)] = f"GAIN = {gain}"
            name, line_of_it = f"{gain}{'_' if 'versions' in file else '/'}ref{way}.py", line.format(n=gain)
            references[name] = formula("", "GAIN", line_of_it) if is_lazy else formula(line_of_it, "GAIN")
    assert statuses(checked(tmp_path, references, files)) == ["pass", "fail"] * len(ways)


def test_a_file_beside_it_comes_before_one_in_the_projects_root(tmp_path):
    references = {f"{name}/ref.py": formula("from utils import GAIN", "GAIN") for name in "abc"}
    files = {"utils.py": "GAIN = 1", "b/utils.py": "GAIN = 2"}
    ran = checked(tmp_path, references, files, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert statuses(ran) == ["pass", "fail", "pass"]


def test_a_shared_package_runs_once_and_extends_the_path_of_each(tmp_path):
    once = "import builtins\nassert not hasattr(builtins, __name__)\nsetattr(builtins, __name__, 1)\n"
    files = {
        "shared/__init__.py": once + "from . import paths\n",
        "shared/paths.py": HEAD + once + "sys.path.insert(0, HERE + '/../vendor')\n",
        "vendor/gains.py": once + "GAIN = 1\n",
        "gains.py": "GAIN = 2\n",
    }
    head = "import shared\nfrom gains import GAIN"
    references = {f"{name}.py": formula(head, "GAIN", "assert sys.modules['shared.paths']") for name in "ab"}
    assert statuses(checked(tmp_path, references, files)) == ["pass", "pass"]


def test_a_file_finds_those_of_its_own_kernel_and_of_no_other(tmp_path):
    optional = "try:\n    from tuned import GAIN\nexcept ImportError:\n    GAIN = 2\n"
    references = {f"{name}/ref.py": formula(optional + "import beside_the_launcher", "GAIN") for name in "ab"}
    files = {"a/tuned.py": "GAIN = 1", "beside_the_launcher.py": ""}
    assert statuses(checked(tmp_path, references, files)) == ["pass", "fail"]


@pytest.mark.parametrize("is_installed_first", [False, True])
def test_a_checkout_of_an_installed_package(tmp_path, is_installed_first):
    references = {
        "own.py": formula("sys.path.insert(0, HERE + '/checkout')\nfrom bought import GAIN", "GAIN"),
        "installed.py": formula("from bought import GAIN", "GAIN"),
    }
    files = {"checkout/bought.py": "GAIN = 2", "env/site-packages/bought.py": "GAIN = 1"}
    in_order = dict(sorted(references.items(), reverse=not is_installed_first))
    ran = checked(tmp_path, in_order, files, env=os.environ | {"PYTHONPATH": str(tmp_path / "env/site-packages")})
    if is_installed_first:
        assert ran.code == 2 and "its `bought` is checkout/bought.py, but installed.py has already" in ran.stderr, ran
    else:
        assert statuses(ran) == ["fail", "pass"]
