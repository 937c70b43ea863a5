"""A verdict does not depend on which other kernels are checked. Each run has one worker at a time."""

import os

import pytest

from tests.support import run, write_project

NUMPY = {"source": None, "arrays": "numpy", "dims": None}
HEAD = "import os, sys, types\nHERE = os.path.dirname(__file__)\n"
ONCE = "import builtins\nassert not hasattr(builtins, __name__)\nsetattr(builtins, __name__, 1)\n"


def launcher(head, gain="GAIN", lazily=""):
    return f"{HEAD}{head}\ndef scale(x, w, y):\n    {lazily}\n    y[...] = x * w * {gain}\n"


def checked(folder, launchers, files, *, is_compared=False):
    kernels = {f"k{number}": NUMPY | {"launch": f"{file}:scale"} for number, file in enumerate(launchers)}
    if is_compared:
        kernels["k1"]["same_as"] = "k0"
    write_project(folder, kernels, files=launchers | files)
    env = os.environ | {"PYTHONPATH": str(folder / "env/site-packages")}
    return run(folder, "--reproducers", "", checks=["same_as" if is_compared else "bound"], env=env)


def statuses(ran):
    return [kernel["status"] for kernel in ran.report["kernels"]]


def pair(line, *, is_lazy=False):
    return {f"{n}/launch.py": launcher("", lazily=line) if is_lazy else launcher(line) for n in (1, 2)}


BESIDE = {
    "one.py": "from one import GAIN",
    "two/__init__.py": "from two import GAIN",
    "three/inner.py": "from three.inner import GAIN",
}
ELSEWHERE = {
    "front/four.py": "sys.path.insert(0, HERE + '/front'); from four import GAIN",
    "five/__init__.py": "sys.path.append(HERE + '/../tools'); from harness import GAIN",
}
TWO_OF_EACH = {
    f"{n}/{file}": f"{ONCE.replace('__name__', '__file__')}GAIN = {n}" for n in (1, 2) for file in BESIDE | ELSEWHERE
}
TWO_OF_EACH["tools/harness.py"] = "from five import GAIN"


def test_modules_of_one_name_stay_apart(tmp_path):
    launchers = {
        file.replace("launch", f"launch{way}"): text
        for way, line in enumerate((BESIDE | ELSEWHERE).values())
        for file, text in pair(line, is_lazy=way % 2).items()
    }
    assert statuses(checked(tmp_path, launchers, TWO_OF_EACH)) == ["pass", "fail"] * 5


@pytest.mark.parametrize(
    ("leaves", "gain"),
    [
        ("os.environ['GAIN'] = '1'", "int(os.environ.get('GAIN', 2))"),
        ("os.chdir(HERE + '/first')", "2 - os.path.exists('other.py')"),
        ("sys.modules['tuned'] = types.ModuleType('tuned')", "2 - ('tuned' in sys.modules)"),
        ("import shared; shared.GAIN = 1", "__import__('shared').GAIN"),
        ("import bought", "sys.path.insert(0, HERE + '/checkout') or __import__('bought').GAIN"),
        ("import plays", "getattr(__import__('wave'), 'GAIN', 1)"),
    ],
    ids=["a variable", "the folder", "a stub", "a shared module", "an installed copy", "one of Python's modules"],
)
def test_what_the_first_kernel_leaves_does_not_save_a_wrong_one(tmp_path, leaves, gain):
    second = "own/second.py" if "wave" in gain else "second.py"
    launchers = {"first.py": launcher(leaves, "1"), second: launcher("", f"({gain})")}
    files = dict.fromkeys(["shared.py", "checkout/bought.py", "own/wave.py", "first/other.py"], "GAIN = 2")
    files |= {"env/site-packages/bought.py": "GAIN = 1", "env/site-packages/plays.py": "import wave"}
    assert statuses(checked(tmp_path, launchers, files)) == ["pass", "fail"]


def test_pytorchs_default_type_does_not_fail_the_next_kernel(tmp_path):
    pytest.importorskip("torch")
    launchers = {
        "first.py": launcher("import torch\ntorch.set_default_dtype(torch.float64)", "1"),
        "second.py": launcher("import torch", "(torch.ones(1).dtype == torch.float32)"),
    }
    assert statuses(checked(tmp_path, launchers, {})) == ["pass", "pass"]


def test_files_that_change_nothing_share_a_worker(tmp_path):
    pytest.importorskip("torch")
    head = "import bought, torch\nopen(HERE + '/workers', 'a').write(f'{os.getpid()} ')"
    ran = checked(tmp_path, {f"{name}.py": launcher(head, "1") for name in "abc"}, {"env/site-packages/bought.py": ""})
    workers = (tmp_path / "workers").read_text().split()
    assert ran.code == 0 and len(workers) == 3 and len(set(workers)) == 1


@pytest.mark.parametrize("line", BESIDE.values())
def test_partners_each_get_the_modules_beside_them(tmp_path, line):
    ran = checked(tmp_path, pair(line, is_lazy=True), TWO_OF_EACH, is_compared=True)
    assert ran.failed("k1") == {"same_as"} and "raised" not in ran.stdout, ran


@pytest.mark.parametrize("line", ELSEWHERE.values())
def test_partners_that_would_get_one_copy_of_two_are_refused(tmp_path, line):
    ran = checked(tmp_path, pair(line), TWO_OF_EACH, is_compared=True)
    assert ran.code == 2 and "and one process can hold only one of them" in ran.stderr, ran


def test_partners_share_a_helper_that_imports_its_own_neighbour(tmp_path):
    files = {"tools/harness.py": ONCE + "from utils import GAIN", "tools/utils.py": "GAIN = 1", "1/utils.py": ""}
    launchers = pair("sys.path.insert(0, HERE + '/../tools')\nfrom harness import GAIN")
    assert checked(tmp_path, launchers, files, is_compared=True).code == 0
