"""Finds out why gRPC has no connection, by making the same handshake with a library that tells."""

import asyncio
import ssl

from cryptography import x509

from aacp_client import errors
from aacp_client.errors import SignerError
from aacp_client.profile import Profile, split_address
from aacp_client.signer.credentials import Credentials

_PROBE_SECONDS = 1.0
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"
_NAME_MISMATCHES = (62, 64)  # OpenSSL's verification codes for a host name and for an IP address.


async def diagnose(address: str, profile: Profile, credentials: Credentials) -> SignerError:
    """Return the error that explains a connection failure."""
    host, port = split_address(address)
    name = profile.server_name or host
    try:
        context = _context(profile, credentials)
        async with asyncio.timeout(_PROBE_SECONDS):
            # A server that is being stopped also hangs up after a handshake, but not twice.
            if await _accepts_us(host, port, name, context) or await _accepts_us(host, port, name, context):
                return errors.unreachable(f"the connection to {address} was lost")
    except ssl.SSLCertVerificationError as error:
        advice = (
            "set `server_name`" if error.verify_code in _NAME_MISMATCHES else f"check `ca`, {profile.ca},"
        )
        return errors.server_not_trusted(
            f"the certificate of {address} is not trusted: {error.verify_message.rstrip('.')};"
            f" {advice} in the profile"
        )
    except ssl.SSLError as error:
        return errors.unreachable(
            f"{address} did not complete a TLS handshake ({error.reason}); is it the gRPC port?"
        )
    except ConnectionRefusedError:
        return errors.unreachable(f"nothing is listening at {address}; is the service running?")
    except TimeoutError:
        return errors.unreachable(f"{address} does not answer")
    except (OSError, UnicodeError) as error:
        return errors.unreachable(f"cannot connect to {address}: {str(error) or 'it closed the connection'}")
    issuer = x509.load_pem_x509_certificates(credentials.certificate)[0].issuer.rfc4514_string()
    return errors.certificate_refused(
        f"{address} refused the client certificate {profile.certificate}, issued by {issuer!r};"
        " it must be a client certificate from a CA that the service trusts"
    )


def _context(profile: Profile, credentials: Credentials) -> ssl.SSLContext:
    assert profile.certificate is not None  # The credentials were read from it.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=credentials.ca.decode("ascii", "ignore"))
    context.load_cert_chain(profile.certificate, profile.key)
    context.set_alpn_protocols(["h2"])
    return context


async def _accepts_us(host: str, port: int, name: str, context: ssl.SSLContext) -> bool:
    """In TLS 1.3 the server judges our certificate after our side of the handshake is over."""
    reader, writer = await asyncio.open_connection(host, port, ssl=context, server_hostname=name)
    try:
        writer.write(_HTTP2_PREFACE)
        return bool(await reader.read(1))
    except (ssl.SSLError, ConnectionError):
        return False
    finally:
        writer.transport.abort()
