image: aacp-signer-vendor:0.1.1
replicas: 3

database:
  url: postgresql://aacp@db.example/aacp?sslmode=verify-full&sslrootcert=/etc/ssl/certs/ca-certificates.crt
  passwordSecret: aacp-database

secrets:
  token: aacp-token
  grpcTls: aacp-grpc-tls
  clientCa: aacp-client-ca

settings: |
  [token]
  module = "/opt/vendor/lib/libpkcs11.so"
  label = "aacp"
  pin_file = "/run/secrets/token/pin"

policy: |
  [issuers.bank]
  url = "https://confirm.bank.example/issuers/bank"

  [[callers]]
  identity = "spiffe://bank.example/confirmation-page"
  role = "front-end"
  issuers = ["bank"]
  audiences = ["https://payments.bank.example"]
  methods = ["passkey"]
  max_loa = 3

  [[callers]]
  identity = "spiffe://bank.example/operator"
  role = "operator"
  issuers = ["*"]

  [[callers]]
  identity = "spiffe://bank.example/security-operations"
  role = "auditor"
  issuers = ["*"]
