CREATE TABLE challenge_key (value BLOB NOT NULL);

-- AUTOINCREMENT: a new agent must not inherit the id, and so the requests, of a removed one.
CREATE TABLE agents (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    token_digest TEXT NOT NULL UNIQUE,
    audiences TEXT NOT NULL,
    subjects TEXT NOT NULL,
    return_url TEXT
);

CREATE TABLE users (subject TEXT PRIMARY KEY, handle BLOB NOT NULL);

CREATE TABLE addresses (
    subject TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    mode TEXT NOT NULL,
    address TEXT NOT NULL,
    PRIMARY KEY (subject, mode)
);

CREATE TABLE invitations (
    subject TEXT PRIMARY KEY REFERENCES users ON DELETE CASCADE,
    token_digest TEXT NOT NULL UNIQUE,
    expires_at REAL NOT NULL,
    return_url TEXT
);

CREATE TABLE passkeys (
    id TEXT PRIMARY KEY,
    subject TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    public_key BLOB NOT NULL,
    sign_count INTEGER NOT NULL,
    synced INTEGER NOT NULL,
    created_at REAL NOT NULL,
    used_at REAL
);
CREATE INDEX passkeys_by_subject ON passkeys (subject);

CREATE TABLE sessions (
    token_digest TEXT PRIMARY KEY,
    passkey_id TEXT NOT NULL REFERENCES passkeys ON DELETE CASCADE,
    expires_at REAL NOT NULL
);

CREATE TABLE spent_challenges (challenge BLOB PRIMARY KEY, expires_at REAL NOT NULL);

-- Also the archive, so it has no foreign keys: a row outlives its agent, user and passkey.
CREATE TABLE dialogs (
    request_id TEXT PRIMARY KEY,
    link TEXT NOT NULL UNIQUE,
    nonce TEXT NOT NULL,
    agent_id INTEGER NOT NULL,
    agent_name TEXT NOT NULL,
    subject TEXT NOT NULL,
    format TEXT NOT NULL,
    min_loa INTEGER NOT NULL,
    out_of_band INTEGER NOT NULL,
    created_at REAL NOT NULL,
    deadline REAL NOT NULL,
    notified_by TEXT,
    decision TEXT,
    decided_at REAL,
    loa INTEGER,
    reason TEXT,
    closed_at REAL,
    settled_at REAL,
    signer_error TEXT,
    evidence_digest TEXT,
    evidence TEXT,
    status TEXT,
    proof BLOB,
    request BLOB NOT NULL,
    descriptor BLOB NOT NULL,
    rendering BLOB NOT NULL,
    CONSTRAINT denial_is_final CHECK (decision IS NOT 'denied' OR reason IS NULL),
    CONSTRAINT one_outcome CHECK (evidence IS NULL OR reason IS NULL)
);
CREATE INDEX dialogs_by_agent ON dialogs (agent_id, created_at);
CREATE INDEX dialogs_by_subject ON dialogs (subject, created_at);
CREATE INDEX dialogs_open ON dialogs (deadline) WHERE closed_at IS NULL;
CREATE INDEX dialogs_by_settlement ON dialogs (settled_at, status);
