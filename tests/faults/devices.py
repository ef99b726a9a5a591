"""Things that can be made to fail: an HSM, a connection to PostgreSQL, a disk and a clock."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from aacp_signer.files import write_durably
from tests.harness import eventually


class CannotRunError(Exception):
    """This machine lacks something that the case needs."""


def library(package, *patterns):
    for pattern in patterns:
        for found in glob.glob(f"/usr/lib/*/{pattern}") + glob.glob(f"/usr/lib64/{pattern}"):
            return found
    raise CannotRunError(f"{package} is not installed")


class RemoteHsm:
    """Serves a deployment's token through p11-kit, from processes that can be killed and frozen."""

    def __init__(self, deployment):
        module = library("p11-kit", "pkcs11/p11-kit-client.so")
        self._token = deployment.settings["token"]
        # A socket's path must be short.
        self._socket = Path(tempfile.mkdtemp(prefix="aacp-hsm-"), "socket")
        self._server = None
        address = {"P11_KIT_SERVER_ADDRESS": f"unix:path={self._socket}"}
        deployment.configure({"token": {"module": module, "env": address}})

    def start(self):
        token = self._token
        command = ["p11-kit", "server", "-f", "--provider", token["module"], "-n", self._socket]
        self._server = subprocess.Popen(
            [*command, f"pkcs11:token={token['label']}"],
            env=os.environ | token["env"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # It forks a process for each client, and they are signalled together.
            start_new_session=True,
        )
        eventually(self._socket.exists, interval=0.01)

    def send(self, number):
        os.killpg(self._server.pid, number)

    def kill(self):
        if self._server is not None:
            self.send(signal.SIGKILL)
            self._server.wait()
            self._server = None
            self._socket.unlink()

    def close(self):
        self.kill()
        shutil.rmtree(self._socket.parent)


class CommitCutter:
    """A loopback proxy to PostgreSQL that can drop a connection as it commits evidence."""

    def __init__(self, port):
        self._upstream = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._orders = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, *, commit_lands):
        """Cut the next such commit, before the server gets it or before its answer gets back."""
        done = threading.Event()
        self._orders.append((commit_lands, done))
        assert done.wait(60), "no evidence was committed through the proxy"

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(self._upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            muted = threading.Event()
            answers = threading.Thread(target=self._answer, args=(server, client, muted), daemon=True)
            answers.start()
            try:
                self._ask(client, server, muted, answers)
            finally:
                _hang_up(client, server)

    def _ask(self, client, server, muted, answers):
        has_evidence = False
        while data := client.recv(1 << 16):
            has_evidence |= b"COPY outcomes" in data
            if b"COMMIT\0" in data:
                if has_evidence and self._orders:
                    commit_lands, done = self._orders.pop()
                    if commit_lands:
                        muted.set()
                        server.sendall(data)
                        answers.join()
                    return done.set()
                has_evidence = False
            server.sendall(data)
        return None

    def _answer(self, server, client, muted):
        with suppress(OSError):
            while (data := server.recv(1 << 16)) and not muted.is_set():
                client.sendall(data)
        _hang_up(client)


def _hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class SmallDisk:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", "size=256m,mode=700", "tmpfs", path]
        if subprocess.run(command, capture_output=True).returncode:
            raise CannotRunError("this user may not mount a tmpfs")

    def fill(self):
        with open(self.path / "ballast", "ab", buffering=0) as ballast:
            for size in (1 << 20, 1 << 12):
                with suppress(OSError):
                    while True:
                        ballast.write(bytes(size))

    def free(self):
        (self.path / "ballast").unlink()

    def close(self):
        subprocess.run(["umount", "--lazy", self.path], check=True)


class SteppedClock:
    """The wall clock of processes that are started with `env`. The machine's own is never touched."""

    def __init__(self, directory):
        directory.mkdir()
        self._file = directory / "offset"
        self.set(0)
        # libfaketime 0.9.10 makes Python's time.sleep fail when the monotonic clock is left alone.
        shim = "import threading, time\ntime.sleep = threading.Event().wait\n"
        (directory / "sitecustomize.py").write_text(shim)
        self.env = {
            "LD_PRELOAD": library("libfaketime", "faketime/libfaketimeMT.so.1"),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
            "PYTHONPATH": str(directory),
        }

    def set(self, offset):
        write_durably(self._file, f"{offset:+d}\n".encode())
