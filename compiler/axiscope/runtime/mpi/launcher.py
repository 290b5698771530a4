"""Starts ranks on this machine with no port that another machine could reach.

The usual launchers listen on every interface. So the ranks are started here, each with a private socket on which it
finds the others by PMI-1: a short protocol of `key=value` lines, which MPICH and its relatives speak.
"""

import contextlib
import importlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO

from axiscope.errors import AxiscopeError
from axiscope.runtime.children import child_environment
from axiscope.sharding.hardware import available_cores
from axiscope.storage import data_directory

_INSTALL = "Install both, for example with `apt install mpich` and `pip install mpi4py`."
_PROBE = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.get_vendor()[0])"
_ON_THIS_MACHINE = {
    "UCX_TLS": "self,sm",
    "FI_TCP_IFACE": "lo",
    "FI_SOCKETS_IFACE": "lo",
}


def is_launched() -> bool:
    """Whether a launcher such as mpiexec or srun started this process as one of several ranks."""
    has_rank = any(name in os.environ for name in ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"))
    sizes = (os.environ.get(name, "1") for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"))
    return has_rank and any(size != "1" for size in sizes)


def _library_path() -> dict[str, str]:
    """Debian and Ubuntu rename MPICH's library, and mpi4py's wheel asks for the usual name. This links to it."""
    for library in Path("/usr/lib").glob("*/libmpich.so.12"):
        link = data_directory().absolute() / "mpich" / "libmpi.so.12"
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            link.symlink_to(library)
        folders = dict.fromkeys([*os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep), str(link.parent)])
        return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
    return {}


def _environment() -> dict[str, str]:
    return child_environment() | _ON_THIS_MACHINE | _library_path()


def join_job() -> None:
    """Load MPI in a process that a launcher started. Only a new process can be given a library path."""
    try:
        importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        environment = {**os.environ, **_library_path()}
        if "libmpi.so.12" in str(error) and environment != dict(os.environ):
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
        raise _missing_mpi(str(error)) from None


def _missing_mpi(problem: str) -> AxiscopeError:
    missing = "the mpi4py package" if "No module named 'mpi4py'" in problem else "an MPI library"
    return AxiscopeError(f"The `mpi` engine needs mpi4py and MPI, and {missing} is missing. {_INSTALL}")


@cache
def require_mpi() -> None:
    """Asked in another process, since loading MPI changes signal handlers."""
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, text=True, env=_environment())
    if probe.returncode:
        raise _missing_mpi(probe.stderr)
    if probe.stdout.strip() == "Open MPI":
        raise AxiscopeError(
            "Open MPI cannot start ranks without listening on every network interface. Install MPICH beside it "
            "(`pip install mpich`), or start the ranks yourself with `mpiexec -n N axiscope run request.json`."
        )


def launch(
    command: Sequence[str], count: int, log: IO[bytes], *kept: int
) -> Iterator[tuple["subprocess.Popen[bytes]", Connection]]:
    """The ranks in order, each with a connection whose far end is its last argument. They also inherit `kept`.

    They are in sessions of their own, so Ctrl-C is this process's to act on.
    """
    table, barrier = {"PMI_process_mapping": f"(vector,(0,1,{count}))"}, threading.Barrier(count)
    environment = _environment() | {"PMI_SIZE": str(count)}
    if count > available_cores():
        environment["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"  # waiting ranks give way to working ones
    for rank in range(count):
        (server, client), (near, far) = socket.socketpair(), Pipe()
        threading.Thread(target=_serve, args=(server, table, barrier), daemon=True, name="axiscope-pmi").start()
        with client, far:
            process = subprocess.Popen(
                [*command, str(far.fileno())],
                env=environment | {"PMI_RANK": str(rank), "PMI_FD": str(client.fileno())},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[client.fileno(), far.fileno(), *kept],
                start_new_session=True,
            )
        yield process, near


def _serve(connection: socket.socket, table: dict[str, str], barrier: threading.Barrier) -> None:
    with connection, connection.makefile("r") as lines, contextlib.suppress(OSError, threading.BrokenBarrierError):
        for line in lines:
            fields = dict(field.partition("=")[::2] for field in line.split())
            if fields.get("cmd") == "abort":
                break
            connection.sendall(f"cmd={_answer(fields, table, barrier)}\n".encode())
    barrier.abort()


def _answer(fields: dict[str, str], table: dict[str, str], barrier: threading.Barrier) -> str:
    match fields.get("cmd"):
        case "put":
            table[fields["key"]] = fields["value"]
            return "put_result rc=0 msg=success"
        case "get" if fields["key"] in table:
            return f"get_result rc=0 msg=success value={table[fields['key']]}"
        case "barrier_in":
            barrier.wait()
            return "barrier_out"
        case command:
            fixed = {
                "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
                "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
                "get_appnum": "appnum appnum=0",
                "get_my_kvsname": "my_kvsname kvsname=axiscope",
                "get_universe_size": f"universe_size size={barrier.parties}",
                "finalize": "finalize_ack",
            }
            return fixed.get(str(command), f"{command}_result rc=-1 msg=unknown value=unknown")
