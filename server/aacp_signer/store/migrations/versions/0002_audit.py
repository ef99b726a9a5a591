"""The tree's hashes, checkpoints, the search index and retention."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _appended(table: str, key: str, **columns: Any) -> None:
    kind = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    rest = (sa.Column(name, column, nullable=False) for name, column in columns.items())
    op.create_table(table, sa.Column(key, kind, primary_key=True, autoincrement=False), *rest)


def upgrade() -> None:
    _appended("subtrees", "number", hash=sa.LargeBinary)
    _appended("upper_subtrees", "number", hash=sa.LargeBinary)
    _appended("checkpoints", "size", signed_at=sa.Double, note=sa.Text)
    _appended("index_segments", "number", earliest=sa.Double, latest=sa.Double)
    _appended("index_parts", "number", data=sa.LargeBinary)
    _appended("retention", "before_index")
    op.create_table(
        "cosignatures",
        sa.Column("size", sa.BigInteger, primary_key=True),
        sa.Column("witness", sa.Text, primary_key=True),
        sa.Column("line", sa.Text, nullable=False),
    )
    op.create_index("cosignatures_by_witness", "cosignatures", ["witness", "size"])
