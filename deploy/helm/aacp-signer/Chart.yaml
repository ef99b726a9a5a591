apiVersion: v2
name: aacp-signer
description: HSM-backed signing and key rotation for the Agent Action Confirmation Protocol
type: application
version: 0.1.0
appVersion: 0.1.0
