"""Which failures of TLS another attempt may cure."""

import re

# A connection that was cut or garbled, as against a certificate or a protocol that will be wrong again.
_PASSING = re.compile(r"EOF|bad.record.mac|decryption.failed|internal.error|decode.error|unexpected.message", re.I)


def is_passing(error: BaseException) -> bool:
    return bool(_PASSING.search(str(error)))
