"""Loads and checks the TLS certificate and key, which both ports use."""

import ssl
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from otel_agent_replay.errors import AgentReplayError


@dataclass(frozen=True, slots=True)
class Tls:
    """The certificate and key: as a context for the HTTP server, and as PEM for gRPC."""

    context: ssl.SSLContext
    chain: bytes
    key: bytes = field(repr=False)


def load(certificate: str, key: str) -> Tls:
    """Load a certificate and key from their paths, or raise an error that says what is wrong with them."""
    chain, secret = _read(certificate, "certificate", "--tls-cert"), _read(key, "key", "--tls-key")
    if b"-----BEGIN CERTIFICATE-----" not in chain:
        raise AgentReplayError(f"{certificate} holds no PEM certificate. Give --tls-cert a file that does.")
    if b"PRIVATE KEY-----" not in secret:
        raise AgentReplayError(f"{key} holds no PEM private key. Give --tls-key a file that does.")

    def refuse_password() -> str:
        raise AgentReplayError(
            f"The TLS key {key} has a password. Give --tls-key a copy without: openssl pkey -in KEY -out COPY"
        )

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(certificate, key, refuse_password)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise AgentReplayError(
                f"The TLS key {key} does not belong to the certificate {certificate}. "
                "Give the key that it was issued for, and put that certificate first in its file."
            ) from None
        raise AgentReplayError(
            f"{certificate} and {key} cannot be used for TLS ({error.reason or 'one is damaged'}). "
            "Copy them again, or have new ones issued."
        ) from None
    if not _suits_grpc(chain):
        raise AgentReplayError(
            f"gRPC cannot use the kind of key in {key}. Have a certificate issued for an RSA or P-256 key."
        )
    return Tls(context, chain, secret)


def _suits_grpc(chain: bytes) -> bool:
    """True if gRPC supports the certificate's type of key.

    With another, it starts and then fails every handshake.
    """
    public = x509.load_pem_x509_certificate(chain).public_key()
    if isinstance(public, ec.EllipticCurvePublicKey):
        return isinstance(public.curve, ec.SECP256R1 | ec.SECP384R1)
    return isinstance(public, rsa.RSAPublicKey)


def _read(path: str, what: str, flag: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise AgentReplayError(
            f"The TLS {what} {path} cannot be read ({error.strerror}). Check its permissions, or {flag}."
        ) from None
