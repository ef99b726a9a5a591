"""The log, outcomes, keys and suspensions."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_INDEX = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "log_head",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("halted", sa.Boolean, nullable=False),
    )
    op.create_table(
        "deployment",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("subject_key", sa.LargeBinary, nullable=False),
        sa.Column("policy_digest", sa.Text, nullable=False),
    )
    op.create_table(
        "entries",
        sa.Column("log_index", _INDEX, primary_key=True, autoincrement=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("leaf_hash", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "outcomes",
        sa.Column("log_index", _INDEX, primary_key=True, autoincrement=False),
        sa.Column("issuer", sa.Text, nullable=False),
        sa.Column("request_id", sa.LargeBinary, nullable=False),
        sa.Column("input_hash", sa.LargeBinary, nullable=False),
        sa.Column("evidence", sa.LargeBinary),
    )
    op.create_index("outcomes_by_request", "outcomes", ["request_id", "issuer"], unique=True)
    op.create_table(
        "issuers",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("policy", sa.JSON, nullable=False),
        sa.Column("in_use", sa.Boolean, nullable=False),
        sa.Column("longest_lifetime", sa.BigInteger, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "histories",
        sa.Column("issuer", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("signed_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("token", sa.Text, nullable=False),
    )
    op.create_table(
        "keys",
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
        sa.Column("last_used", sa.BigInteger, nullable=False, server_default="0"),
    )
    op.create_table(
        "trust_keys",
        sa.Column("kid", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("serial", sa.Text, nullable=False),
        sa.Column("jwk", sa.JSON, nullable=False),
        sa.Column("endorsement", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("destroyed_at", sa.Double),
    )
    op.create_table(
        "key_intents",
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("issuer", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("abandoned", sa.Boolean, nullable=False),
    )
    op.create_table(
        "suspensions",
        sa.Column("caller", sa.Text, primary_key=True),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("suspended_at", sa.Double, nullable=False),
    )
