"""Starts ranks on this machine with no port that another machine could reach.

The usual launchers listen on every interface. So the ranks are started here, each with a private socket on which it
finds the others.
"""

import importlib
import os
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import IO

from axiscope.errors import AxiscopeError
from axiscope.runtime.mpi.pmi import PmiServer
from axiscope.system.children import Child, child_environment, python_command
from axiscope.system.machine import available_cores
from axiscope.system.storage import data_directory

_INSTALL = "Install both, for example with `pip install mpi4py mpich`."
_PMIX_ONLY = (
    "Ubuntu 24.04's `mpich` package speaks only PMIx, and fails so even under its own mpiexec. "
    "`pip install mpich` in Axiscope's environment gives an MPICH and an mpiexec that work, and it is used first."
)
_PROBE = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.get_vendor()[0])"
_ON_THIS_MACHINE = {
    "UCX_TLS": "self,sm",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
}


def _launched_ranks() -> str:
    """How many ranks the launcher says that it started. One may run inside another, so the innermost is asked first."""
    sizes = (os.environ.get(name) for name in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"))
    return next(filter(None, sizes), "1")


def is_launched() -> bool:
    """Whether a launcher such as mpiexec or srun started this process as one of several ranks."""
    has_rank = any(name in os.environ for name in ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"))
    return has_rank and _launched_ranks() != "1"


def refuse_job_of_one(is_ours: bool) -> None:
    """A library that does not speak its launcher's protocol, PMI or PMIx, makes each rank a job of its own."""
    from mpi4py import MPI

    if MPI.COMM_WORLD.size > 1 or not is_launched():
        return
    vendor, version = MPI.get_vendor()
    library = f"{vendor} {'.'.join(map(str, version))}"
    problem = f"{_launched_ranks()} ranks were started, but the MPI library, {library}, made each a job of one"
    if is_ours:
        raise AxiscopeError(f"{problem}, since it does not speak PMI. {_PMIX_ONLY}")
    raise AxiscopeError(
        f"{problem}, since it does not speak the launcher's protocol. Use the launcher that belongs to it, or choose "
        f"the launcher's library with MPI4PY_MPIABI=mpich or openmpi.{f' {_PMIX_ONLY}' if vendor == 'MPICH' else ''}"
    )


def _library_path() -> dict[str, str]:
    """Debian and Ubuntu rename MPICH's library, and mpi4py's wheel asks for the usual name. This links to it."""
    for library in Path("/usr/lib").glob("*/libmpich.so.12"):
        link = data_directory().absolute() / "mpich" / "libmpi.so.12"
        try:
            _link(link, library)
        except OSError as error:
            raise AxiscopeError(f"The `mpi` engine cannot make the link {link}: {error.strerror}.") from None
        folders = dict.fromkeys([*os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep), str(link.parent)])
        return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
    return {}


def _link(link: Path, library: Path) -> None:
    """A data folder that was copied or restored may hold something else there. Several ranks may do this at once."""
    if link.resolve() != library.resolve():
        link.parent.mkdir(parents=True, exist_ok=True)
        draft = link.with_name(f"{uuid.uuid4().hex}.draft")
        draft.symlink_to(library)
        draft.replace(link)


def _environment() -> dict[str, str]:
    return _ON_THIS_MACHINE | _library_path()


def join_job() -> None:
    """Load MPI in a process that a launcher started. Only a new process can be given a library path."""
    try:
        importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        environment = {**os.environ, **_library_path()}
        if "libmpi.so.12" in str(error) and environment != dict(os.environ):
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
        raise _missing_mpi(str(error)) from None
    refuse_job_of_one(is_ours=False)


def _missing_mpi(problem: str) -> AxiscopeError:
    missing = "the mpi4py package" if "No module named 'mpi4py'" in problem else "an MPI library"
    return AxiscopeError(f"The `mpi` engine needs mpi4py and MPI, and {missing} is missing. {_INSTALL}")


@cache
def require_mpi() -> None:
    """Asked in another process, since loading MPI changes signal handlers."""
    environment = child_environment() | _environment()
    probe = subprocess.run(python_command("-c", _PROBE), capture_output=True, text=True, env=environment)
    if probe.returncode:
        raise _missing_mpi(probe.stderr)
    if probe.stdout.strip() == "Open MPI":
        raise AxiscopeError(
            "Open MPI cannot start ranks without listening on every network interface. Install MPICH beside it "
            "(`pip install mpich`), or start the ranks yourself with `mpiexec -n N axiscope run request.json`."
        )


def launch(command: Sequence[str], count: int, log: IO[bytes], *inherited: int) -> Iterator[Child]:
    """The ranks in order. They print to `log`."""
    server, environment = PmiServer(count), _environment() | {"PMI_SIZE": str(count)}
    if count > available_cores():
        environment["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"  # MPICH 5 then lets waiting ranks give way
    for rank in range(count):
        with server.connect() as client:
            place = {"PMI_RANK": str(rank), "PMI_FD": str(client.fileno())}
            yield Child.spawn(command, environment | place, log=log, inherited=[client.fileno(), *inherited])
