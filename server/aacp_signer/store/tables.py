"""The schema as it is today. `migrations/` builds it, and a test holds the two equal."""

import sqlalchemy as sa

# The newest migration.
REVISION = "0002"

metadata = sa.MetaData()

# In SQLite only a column of type INTEGER becomes the row id, which makes appends sequential.
Index = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# One row. Every change to keys, callers or the log holds its lock.
log_head = sa.Table(
    "log_head",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    # A new random number after each change to the tables that make up `State`.
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("epoch", sa.Integer, nullable=False),
    sa.Column("halted", sa.Boolean, nullable=False),
)

# One row.
deployment = sa.Table(
    "deployment",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("origin", sa.Text, nullable=False),
    sa.Column("subject_key", sa.LargeBinary, nullable=False),
    sa.Column("policy_digest", sa.Text, nullable=False),
)

entries = sa.Table(
    "entries",
    metadata,
    sa.Column("log_index", Index, primary_key=True, autoincrement=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Column("leaf_hash", sa.LargeBinary, nullable=False),
)

# Rows are permanent. `evidence` is null for an unobtainable report, and once it has been purged.
outcomes = sa.Table(
    "outcomes",
    metadata,
    sa.Column("log_index", Index, primary_key=True, autoincrement=False),
    sa.Column("issuer", sa.Text, nullable=False),
    sa.Column("request_id", sa.LargeBinary, nullable=False),
    sa.Column("input_hash", sa.LargeBinary, nullable=False),
    sa.Column("evidence", sa.LargeBinary),
    sa.Index("outcomes_by_request", "request_id", "issuer", unique=True),
)

issuers = sa.Table(
    "issuers",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("policy", sa.JSON, nullable=False),
    sa.Column("in_use", sa.Boolean, nullable=False),
    sa.Column("longest_lifetime", sa.BigInteger, nullable=False),
    sa.Column("position", sa.BigInteger, nullable=False),
)

histories = sa.Table(
    "histories",
    metadata,
    sa.Column("issuer", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("signed_at", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Column("token", sa.Text, nullable=False),
)

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("kid", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("issuer", sa.Text, nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("serial", sa.Text, nullable=False),
    sa.Column("jwk", sa.JSON, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("adopted", sa.Boolean, nullable=False),
    sa.Column("booked_by", sa.Text),
    sa.Column("published_at", sa.Double),
    sa.Column("activated_at", sa.Double),
    sa.Column("retired_at", sa.Double),
    sa.Column("destroyed_at", sa.Double),
    # The latest confirmed-at under the key, rounded up. Signing writes it, so it is no part of `State`.
    sa.Column("last_used", sa.BigInteger, nullable=False, server_default="0"),
)

trust_keys = sa.Table(
    "trust_keys",
    metadata,
    sa.Column("kid", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("serial", sa.Text, nullable=False),
    sa.Column("jwk", sa.JSON, nullable=False),
    sa.Column("endorsement", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("destroyed_at", sa.Double),
)

# Labels that were about to be generated on a token, and have not become keys.
key_intents = sa.Table(
    "key_intents",
    metadata,
    sa.Column("label", sa.Text, primary_key=True),
    sa.Column("issuer", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("abandoned", sa.Boolean, nullable=False),
)

suspensions = sa.Table(
    "suspensions",
    metadata,
    sa.Column("caller", sa.Text, primary_key=True),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("suspended_at", sa.Double, nullable=False),
)
