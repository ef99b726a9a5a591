"""A worker process. Its arguments are the descriptors of its lifeline and its lanes."""

import gc
import os
import resource
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn

import structlog

from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.errors import SetupError
from aacp_signer.files import file_lock
from aacp_signer.hsm.device import Pkcs11Token
from aacp_signer.hsm.token import PROBE, KeyMissingError, TokenError, TokenRefusedError
from aacp_signer.logs import configure_logs, fault
from aacp_signer.policy import Policy
from aacp_signer.workers.wire import Operation, Probe, Pulse, Start, frame, receive

_PULSE_INTERVAL = 0.25
# A key can go from the token while no call needs it, and readiness must follow.
_PROOF_LIFETIME = 5.0
_PARTING_TIME = 0.8
# A session whose signature has come back idles until its thread gets the interpreter, by default for 5 ms.
_SWITCH_INTERVAL = 0.0001

log = structlog.get_logger("aacp_signer.worker")


class Worker:
    def __init__(self, lifeline: socket.socket) -> None:
        self._lifeline = lifeline
        self._sending = threading.Lock()
        self._orders = lifeline.makefile("rb")
        self._start: Start = receive(self._orders)
        self._policy = Policy(self._start.config)
        self._proven: set[str] = set()
        self._proofs_lapse_at = 0.0

    def run(self, lanes: list[socket.socket]) -> NoReturn:
        threading.Thread(target=self._follow_front, daemon=True).start()
        start = self._start
        try:
            self._token = Pkcs11Token(start.token, start.config.state_dir, sessions=start.sessions)
            # Imported late, so that trying an absent token again and again stays cheap.
            from aacp_signer.signing.groups import run_group
            from aacp_signer.store.store import Store

            self._run_group, self._store = run_group, Store.open(start.config)
        except (SetupError, TokenError) as error:
            self._quit(error)
        except OSError as error:
            self._quit(TokenError(f"cannot use {error.filename or start.config.state_dir}: {error.strerror}"))
        gc.freeze()
        for lane in lanes:
            threading.Thread(target=self._serve, args=(lane,), daemon=True).start()
        while not self._token.stuck:
            self._tell(Pulse(self._token.slow))
            time.sleep(_PULSE_INTERVAL)
        self._quit(TokenError(f"a call to the token took longer than {start.token.call_timeout}"))

    def _follow_front(self) -> NoReturn:
        with suppress(EOFError, OSError):
            while True:
                self._policy = Policy(receive(self._orders))
        parting = threading.Thread(target=self._part, daemon=True)
        parting.start()
        parting.join(_PARTING_TIME)
        os._exit(0)

    def _part(self) -> None:
        # A software token rewrites its files in place at a login and for a new key, so let that finish.
        with suppress(OSError), file_lock(self._start.config.state_dir / "token.lock"):
            # Tokens have few sessions, so give ours back.
            if hasattr(self, "_token"):
                self._token.close()
            os._exit(0)

    def _serve(self, lane: socket.socket) -> None:
        requests = lane.makefile("rb")
        with suppress(EOFError, OSError):
            while True:
                lane.sendall(frame(self._answer(receive(requests))))

    def _answer(self, request: Any) -> Any:
        try:
            if isinstance(request, Operation):
                return getattr(self._token, request.name)(*request.arguments)
            if isinstance(request, Probe):
                return self._probe(request)
            return self._run_group(request, self._policy, self._store, self._token)
        except TokenError as error:
            if isinstance(error, TokenRefusedError) and isinstance(request, Operation):
                return error
            self._quit(error)
        except Exception as error:
            log.error("fault in a worker", **fault(error))
            return RefusalError(Reason.INTERNAL_ERROR)

    def _probe(self, probe: Probe) -> list[str]:
        self._store.raise_floor(probe.floor)
        self._token.keep_alive()
        if (now := time.monotonic()) > self._proofs_lapse_at:
            self._proven, self._proofs_lapse_at = set(), now + _PROOF_LIFETIME
        self._proven &= probe.keys.keys()
        self._proven -= self._token.take_lost()
        for label in probe.keys.keys() - self._proven:
            with suppress(KeyMissingError):
                self._token.sign(label, probe.keys[label], [PROBE])
                self._proven.add(label)
        return [label for label in probe.keys if label not in self._proven]

    def _tell(self, message: object) -> None:
        with self._sending, suppress(OSError):
            self._lifeline.sendall(frame(message))

    def _quit(self, error: Exception) -> NoReturn:
        self._tell(error)
        # No clean-up: C_Finalize can hang the whole interpreter.
        os._exit(1)


def main() -> NoReturn:
    # The front decides when we stop. A terminal or systemd signals the whole group, also during a drain.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # A vendor module can crash, and this process's memory holds the PIN.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    configure_logs()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    lifeline, *lanes = (socket.socket(fileno=int(argument)) for argument in sys.argv[1:])
    try:
        worker = Worker(lifeline)
    except (EOFError, OSError):
        os._exit(0)
    worker.run(lanes)


if __name__ == "__main__":
    main()
