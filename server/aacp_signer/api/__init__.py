"""What the service exposes: gRPC for callers, HTTP for verifiers and for operations."""
