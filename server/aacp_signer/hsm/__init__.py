"""The token. `token` and `pin` load no PKCS#11; the other modules do."""
