"""Ed25519 signatures for the log. `cryptography` is imported only when something is signed or checked."""

import re
from functools import lru_cache
from typing import Any

from ...wire.encryption import Key
from .rows import VERSION, signed_text

PUBLIC_KEY = re.compile("ed25519:[0-9a-f]{64}")
SIGNATURE_PREFIX = f"v{VERSION}:"


class Signer:
    """Signs batches of rows with a key pair that is derived from a secret key."""

    def __init__(self, key: Key) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self.key, self._private = key, Ed25519PrivateKey.from_private_bytes(key.derived("audit signing"))
        self.public_key = f"ed25519:{self._private.public_key().public_bytes_raw().hex()}"

    def sign(self, number: int, last_hash: str) -> str:
        """Sign a row's number and hash, and through the hash every row before it."""
        return SIGNATURE_PREFIX + self._private.sign(signed_text(number, last_hash)).hex()


def is_signed(public_key: str, number: int, last_hash: str, signature: str) -> bool:
    """True if the signature is this key's, over this row number and hash. Malformed input gives False."""
    from cryptography.exceptions import InvalidSignature

    if not (PUBLIC_KEY.fullmatch(public_key) and signature.startswith(SIGNATURE_PREFIX)):
        return False
    try:
        raw = bytes.fromhex(signature.removeprefix(SIGNATURE_PREFIX))
        _load_public_key(public_key).verify(raw, signed_text(number, last_hash))
    except (InvalidSignature, ValueError):
        return False
    return True


@lru_cache(maxsize=4)
def _load_public_key(public_key: str) -> Any:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    return Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key.partition(":")[2]))
