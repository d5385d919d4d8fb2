"""Frames between machines: encrypted, bound to one receiver, and good for one use."""

import hashlib
import os
import pickle
import struct
import time
from collections import OrderedDict

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from recloser.supervision.thespian_seams import Endpoint

FRESH_S = 30
"""How far a frame's time may be from ours, and so how far apart the nodes' clocks may be."""

_NONCE_BYTES = 12
_TIME = struct.Struct("!d")


class SealedPickle:
    def __init__(self, cluster_key: str) -> None:
        key = hashlib.scrypt(cluster_key.encode(), salt=b"recloser fleet 1", n=1 << 14, r=8, p=1, dklen=32)
        self._cipher = AESGCMSIV(key)  # random nonces stay safe with it, however many frames one key seals
        self.listen_at(("", 0))

    def listen_at(self, endpoint: Endpoint) -> None:
        self._me, self._born_s = endpoint, time.monotonic()
        self._seen: OrderedDict[bytes, float] = OrderedDict()

    def seal(self, message: object, target: Endpoint) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, _TIME.pack(time.time()) + pickle.dumps(message), _bound_to(target))

    def open(self, frame: bytes) -> object:
        nonce, now_s = frame[:_NONCE_BYTES], time.monotonic()
        try:
            data = self._cipher.decrypt(nonce, frame[_NONCE_BYTES:], _bound_to(self._me))
        except InvalidTag:
            raise ValueError("a frame was sealed with another cluster key, or for another process") from None
        # A frame from before this process began may have been used by the last one that had its port.
        if not -FRESH_S <= time.time() - _TIME.unpack_from(data)[0] <= min(FRESH_S, now_s - self._born_s + 0.001):
            raise ValueError("a frame is too old, or the nodes' clocks disagree")
        while self._seen and now_s - next(iter(self._seen.values())) > 2 * FRESH_S:
            self._seen.popitem(last=False)
        if nonce in self._seen:
            raise ValueError("a frame was replayed")
        self._seen[nonce] = now_s
        return pickle.loads(memoryview(data)[_TIME.size :])


def _bound_to(endpoint: Endpoint) -> bytes:
    return f"{endpoint[0]}:{endpoint[1]}".encode()
