"""The gRPC API, version 1: .proto files and the stubs generated from them."""
