"""Which certificates are trusted, and which failures of TLS another attempt may cure."""

import re
import ssl
import warnings

# A connection that was cut or garbled, as against a certificate or a protocol that will be wrong again.
_TRANSIENT = re.compile(r"EOF|bad.record.mac|decryption.failed|internal.error|decode.error|unexpected.message", re.I)


def new_context(*, verify: bool = True) -> ssl.SSLContext:
    """A context that accepts what the platforms' own clients do, on every Python. It trusts no CA yet.

    Python's default refuses an intermediate CA before 3.13, and from then on a CA with no `keyUsage`.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.hostname_checks_common_name = False
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def silence_unverified_warning() -> None:
    """urllib3 would print one on stderr, although the user has asked not to verify."""
    warnings.filterwarnings("ignore", "Unverified HTTPS request")


def is_transient(error: BaseException) -> bool:
    return bool(_TRANSIENT.search(str(error)))
