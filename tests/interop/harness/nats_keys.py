"""Throwaway nkeys, JWTs and certificates."""

import base64
import binascii
import json
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

UNLIMITED = {"subs": -1, "data": -1, "payload": -1}


def _checked(raw: bytes) -> str:
    return base64.b32encode(raw + binascii.crc_hqx(raw, 0).to_bytes(2, "little")).decode().rstrip("=")


def _url_safe(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class Nkey:
    """`role` is the letter that starts the public key: O for an operator, A an account, U a user."""

    def __init__(self, role: str) -> None:
        self.key = ed25519.Ed25519PrivateKey.generate()
        letter, seed_letter = ord(role) - ord("A"), ord("S") - ord("A")
        self.public = _checked(bytes([letter << 3]) + self.key.public_key().public_bytes_raw())
        self.seed = _checked((seed_letter << 11 | letter << 6).to_bytes(2) + self.key.private_bytes_raw())

    def vouch(self, subject: "Nkey", kind: str, **claims: Any) -> str:
        """A JWT for `subject`."""
        body = {"iss": self.public, "sub": subject.public, "nats": {"type": kind, "version": 2, **claims}}
        parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, body]
        signed = ".".join(_url_safe(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{_url_safe(self.key.sign(signed.encode()))}"

    def credentials(self) -> str:
        """The credentials file of a new user of this account."""
        user = Nkey("U")
        blocks = {"NATS USER JWT": self.vouch(user, "user", **UNLIMITED), "USER NKEY SEED": user.seed}
        return "\n".join(f"-----BEGIN {n}-----\n{text}\n------END {n}------\n" for n, text in blocks.items())


class Certificate:
    """For 127.0.0.1, or an authority if it has no issuer. `file` and `key_file` hold it as PEM."""

    def __init__(self, folder: Path, name: str, issuer: "Certificate | None" = None) -> None:
        self.key: ec.EllipticCurvePrivateKey = ec.generate_private_key(ec.SECP256R1())
        self.name: x509.Name = x509.Name.from_rfc4514_string(f"CN={name}")
        signer, now, day = issuer or self, datetime.now(UTC), timedelta(days=1)
        certificate = (
            x509.CertificateBuilder(signer.name, self.name, self.key.public_key(), 1, now - day, now + day)
            .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
            .sign(signer.key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        self.file, self.key_file = str(folder / f"{name}.crt"), str(folder / f"{name}.key")
        Path(self.file).write_bytes(certificate.public_bytes(pem))
        Path(self.key_file).write_bytes(
            self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
