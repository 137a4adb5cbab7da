"""Installed from a wheel or from a git URL, the package runs its main job away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


def run(*command, cwd, **environment):
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(*PIP, "wheel", *OFFLINE, ROOT, cwd=folder)
    (path,) = folder.glob("*.whl")
    return path


def git_url(folder):
    """A repository of the working tree's files, links included."""
    repository = folder / "repository"
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}", "-c", "user.name=T", "-c", "user.email=t@invalid"]
    run("git", "init", "--bare", repository, cwd=folder)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot", cwd=ROOT)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.long)])
def test_the_installed_package_runs_a_join_on_the_device(source, tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, source(tmp_path), cwd=tmp_path)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "strom_sqla"}
    assert (site / "bin" / "strom").exists()

    work.mkdir()
    shutil.copy(ROOT / "examples" / "first_query.py", work)
    script = "import first_query, strom_sqla.kernels; print(strom_sqla.kernels.__file__)"
    dependencies = [entry for entry in sys.path if entry and Path(entry).resolve() != ROOT.resolve()]
    # Without the site module, an editable install cannot lead back to the checkout.
    output = run(sys.executable, "-S", "-c", script, cwd=work, PYTHONPATH=os.pathsep.join([str(site), *dependencies]))

    lines = output.splitlines()
    amounts = [[i % 100 for i in range(region, 300_000, 3) if i % 100 >= 50] for region in range(3)]
    assert lines[:3] == [f"region {region} {len(kept)} {sum(kept)}" for region, kept in enumerate(amounts)]
    assert "route: device" in output
    assert Path(lines[-1]).is_relative_to(site)
