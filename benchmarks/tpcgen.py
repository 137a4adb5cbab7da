"""Runs `tpcgen-cli`, which generates the data of TPC-H and TPC-DS."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


def generate(workload: str, file_format: str, scale: float, folder: Path, tables: Sequence[str] = ()) -> None:
    """Writes a file for each of these tables, or for all."""
    # pip puts programs beside the interpreter, or in `bin` under a --target folder.
    folders = [str(Path(sys.executable).parent), *os.get_exec_path(), *(str(Path(entry, "bin")) for entry in sys.path)]
    program = shutil.which("tpcgen-cli", path=os.pathsep.join(folders))
    if program is None:
        raise SystemExit("tpcgen-cli was not found. Install it with `pip install tpcgen-cli`.")
    options = ["--quiet", f"-s{scale}", f"--output-dir={folder}", *[f"--tables={','.join(tables)}"] * bool(tables)]
    subprocess.run([program, workload, file_format, *options], check=True)


@contextmanager
def files(workload: str, file_format: str, scale: float, tables: Sequence[str] = ()) -> Iterator[dict[str, str]]:
    """Gives the path of a temporary file for each table."""
    with tempfile.TemporaryDirectory() as folder:
        generate(workload, file_format, scale, Path(folder), tables)
        yield {path.stem: str(path) for path in Path(folder).glob(f"*.{file_format}")}
