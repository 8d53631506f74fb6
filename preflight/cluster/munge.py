"""munge, by which Slurm's nodes prove to each other which user sent a message."""

from __future__ import annotations

import ctypes

_UID_RESTRICTION = 9


class Munge:
    """Raises OSError where there is no library or no daemon."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libmunge.so.2")
        self._library.munge_ctx_create.restype = ctypes.c_void_p
        self._free = ctypes.CDLL(None).free
        # In a user namespace, the daemon knows this user by another number than getuid() gives.
        self._user, _ = self._decode(self._encode(b"preflight", None))

    def sign(self, message: bytes) -> str:
        """Only this user can decode it, so it is of no use against Slurm to whoever gets hold of it."""
        return self._encode(message, self._user)

    def is_signed(self, message: bytes, credential: str) -> bool:
        return self._decode(credential) == (self._user, message)

    def _encode(self, message: bytes, reader: int | None) -> str:
        context, credential = ctypes.c_void_p(self._library.munge_ctx_create()), ctypes.c_char_p()
        try:
            if reader is not None:
                _check(self._library.munge_ctx_set(context, _UID_RESTRICTION, ctypes.c_uint(reader)))
            _check(self._library.munge_encode(ctypes.byref(credential), context, message, len(message)))
            return (credential.value or b"").decode()
        finally:
            self._free(credential)
            self._library.munge_ctx_destroy(context)

    def _decode(self, credential: str) -> tuple[int, bytes]:
        message, length, user = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_uint()
        answers = map(ctypes.byref, (message, length, user))
        try:
            _check(self._library.munge_decode(credential.encode(errors="replace"), None, *answers, None))
            return user.value, ctypes.string_at(message, length.value)
        finally:
            self._free(message)


def _check(status: int) -> None:
    if status:
        raise OSError(f"munge's error {status}")
