apiVersion: v2
name: aacp-signer
description: HSM-backed signing and key rotation for the Agent Action Confirmation Protocol
type: application
version: 0.1.1
appVersion: 0.1.1
