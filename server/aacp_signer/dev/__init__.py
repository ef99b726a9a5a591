"""A self-contained deployment for development: SoftHSM, its own CA, SQLite, loopback only."""
