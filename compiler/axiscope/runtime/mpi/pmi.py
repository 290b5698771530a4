"""The server's side of PMI-1: a short protocol of `key=value` lines, by which MPICH's ranks find each other."""

import contextlib
import socket
import threading


class PmiServer:
    """What the ranks of one job share: a table of their addresses, and a barrier."""

    def __init__(self, ranks: int) -> None:
        self._table, self._barrier = {"PMI_process_mapping": f"(vector,(0,1,{ranks}))"}, threading.Barrier(ranks)

    def connect(self) -> socket.socket:
        """A private socket for one rank. A thread answers on it until it is closed."""
        server, client = socket.socketpair()
        threading.Thread(target=self._serve, args=(server,), daemon=True, name="axiscope-pmi").start()
        return client

    def _serve(self, connection: socket.socket) -> None:
        with connection, connection.makefile("r") as lines, contextlib.suppress(OSError, threading.BrokenBarrierError):
            for line in lines:
                fields = dict(field.partition("=")[::2] for field in line.split())
                if fields.get("cmd") == "abort":
                    break
                connection.sendall(f"cmd={self._answer(fields)}\n".encode())
        self._barrier.abort()

    def _answer(self, fields: dict[str, str]) -> str:
        match fields.get("cmd"):
            case "put":
                self._table[fields["key"]] = fields["value"]
                return "put_result rc=0 msg=success"
            case "get" if fields["key"] in self._table:
                return f"get_result rc=0 msg=success value={self._table[fields['key']]}"
            case "barrier_in":
                self._barrier.wait()
                return "barrier_out"
            case command:
                fixed = {
                    "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
                    "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
                    "get_appnum": "appnum appnum=0",
                    "get_my_kvsname": "my_kvsname kvsname=axiscope",
                    "get_universe_size": f"universe_size size={self._barrier.parties}",
                    "finalize": "finalize_ack",
                }
                return fixed.get(str(command), f"{command}_result rc=-1 msg=unknown value=unknown")
