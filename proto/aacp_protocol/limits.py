"""How large each input may be. Input past a limit gets a `LimitError`."""

MAX_DESCRIPTOR_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_PARAMETERS = 1000
MAX_SAFE_INTEGER = 2**53 - 1

MAX_REQUEST_BYTES = 64 * 1024
MAX_STRING_BYTES = 2048
MAX_LIST_ITEMS = 32
MAX_LOA = 5
# Only a bound on the number. Each issuer has its own longest lifetime, an hour by default.
MAX_LIFETIME = 365 * 24 * 3600

MAX_TOKEN_BYTES = 64 * 1024
MAX_HEADER_BYTES = 512
MAX_JWK_BYTES = 16 * 1024
MAX_HISTORY_BYTES = 8 * 1024 * 1024
