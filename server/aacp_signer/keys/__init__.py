"""The life of evidence keys and of the trust key, and what is published about them."""
