"""Usage: verify_cose.py JWKS_URL < TOKEN, with cwt on PYTHONPATH. Prints the verified payload as JSON."""

import base64
import json
import sys
import urllib.request

import cbor2
from cwt import COSE, COSEKey

with urllib.request.urlopen(sys.argv[1]) as answer:
    keys = [COSEKey.from_jwk(jwk) for jwk in json.load(answer)["keys"]]
payload = cbor2.loads(COSE.new().decode(sys.stdin.buffer.read(), keys))
print(json.dumps(payload, default=lambda data: base64.urlsafe_b64encode(data).decode().rstrip("=")))
