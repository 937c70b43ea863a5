import subprocess
import sys
import zipfile

from tests.cli.installation import PROJECT_FOLDERS, copy_project, install
from tests.support import ROOT, write_files, write_project


def test_the_wheel_holds_one_import_package_with_all_its_data(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"contract"}
    assert not [name for name in names if "__pycache__" in name]
    files = [file for name in PROJECT_FOLDERS for file in (ROOT / name).rglob("*.*") if "__pycache__" not in file.parts]
    paths = [file.relative_to(ROOT).as_posix() for file in files]
    wanted = {path if path.startswith("contract/") else f"contract/suite/{path}" for path in paths}
    assert {name.rpartition(".")[2] for name in wanted} >= {"cu", "npz", "yaml"}
    assert wanted | {"contract/suite/contract.yaml"} <= names


def test_the_main_job_runs_from_an_empty_folder(installed, tmp_path):
    ran = installed.shell("kernelgate run --backend cpu --jobs 1 --only scale-then-sum --check repeat", tmp_path)
    assert ran.code == 0, ran
    assert f"the bundled {installed.folder}" in ran.stdout
    assert "1 kernels, 1 pass gates 1-4" in ran.summary
    assert not list(tmp_path.iterdir())


def test_it_installs_from_a_git_url(tmp_path):
    clone = copy_project(tmp_path / "clone")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Add everything"]):
        subprocess.run(["git", *arguments], cwd=clone, check=True, capture_output=True)
    ran = install(tmp_path / "venv", f"git+file://{clone}").shell("kernelgate list --only top-k", tmp_path)
    assert ran.code == 0, ran
    assert ran.stdout.startswith("the bundled venv/")


def test_an_installed_contract_uses_bundled_references_by_path_and_by_import(installed, tmp_path):
    relu2 = """
        extern "C" __global__ void scale(const float* x, float* y, int n) {
          for (size_t i = blockIdx.x * n + threadIdx.x; i < (blockIdx.x + 1) * n; i += blockDim.x)
            y[i] = x[i] < 0.f ? 0.f : x[i] * x[i];
        }
    """
    launch = {"entry": "scale", "grid": "rows", "block": 4, "args": "x, y, n"}
    fields = {"inputs": {"x": "f32[rows, n]"}, "launch": launch}
    kernels = {
        "by-path": fields | {"reference": "kernelgate/activations.py:relu2"},
        "by-import": fields | {"reference": "reference.py:relu2"},
    }
    files = {"kernel.cu": relu2, "reference.py": "from contract.references.experts import relu2\n"}
    write_project(tmp_path, kernels, files=files)
    ran = installed.shell("kernelgate run --backend cpu --jobs 1 --check bound", tmp_path)
    assert ran.code == 0, ran
    assert "2 kernels, 2 pass" in ran.summary


def test_bundled_references_and_a_users_files_of_the_same_name_stay_apart(tmp_path):
    script = f"""
        import sys
        sys.path.append({str(ROOT)!r})
        import activations
        from contract.references import experts, matvec
        import arrays
        print(activations.relu2, arrays.OWNER, experts.relu2(-3.0), experts.relu2(3.0), *matvec.GLUS)
    """
    write_files(tmp_path, {"main.py": script, "activations.py": "relu2 = 'mine'", "arrays.py": "OWNER = 'mine'"})
    done = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("mine mine 0.0 9.0 swiglu"), done.stderr
