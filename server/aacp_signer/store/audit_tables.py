"""What is built behind the log. Rows are small and appended in key order, to keep the write lock short."""

import sqlalchemy as sa

from aacp_signer.store.tables import Index, metadata

# Row n is the hash over entries 256n to 256n + 255, and in `upper_subtrees` over 256 rows of `subtrees`.
subtrees, upper_subtrees = (
    sa.Table(
        name,
        metadata,
        sa.Column("number", Index, primary_key=True, autoincrement=False),
        sa.Column("hash", sa.LargeBinary, nullable=False),
    )
    for name in ("subtrees", "upper_subtrees")
)

checkpoints = sa.Table(
    "checkpoints",
    metadata,
    sa.Column("size", Index, primary_key=True, autoincrement=False),
    sa.Column("signed_at", sa.Double, nullable=False),
    sa.Column("note", sa.Text, nullable=False),
)

cosignatures = sa.Table(
    "cosignatures",
    metadata,
    sa.Column("size", sa.BigInteger, primary_key=True),
    # Its verifier key.
    sa.Column("witness", sa.Text, primary_key=True),
    sa.Column("line", sa.Text, nullable=False),
    sa.Index("cosignatures_by_witness", "witness", "size"),
)

# The search index, which `audit/index.py` describes.
index_segments = sa.Table(
    "index_segments",
    metadata,
    sa.Column("number", Index, primary_key=True, autoincrement=False),
    sa.Column("earliest", sa.Double, nullable=False),
    sa.Column("latest", sa.Double, nullable=False),
)

index_parts = sa.Table(
    "index_parts",
    metadata,
    sa.Column("number", Index, primary_key=True, autoincrement=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

# At most one row: evidence below this index has been purged.
retention = sa.Table(
    "retention",
    metadata,
    sa.Column("before_index", Index, primary_key=True, autoincrement=False),
)
