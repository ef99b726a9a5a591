"""The conformance kit: test cases for other implementations, as plain files. See docs/conformance.md."""

from aacp_client.conformance.kit import write_kit

__all__ = ["write_kit"]
