-- The ledger's part of the scratch file of `totals.sql`.

-- name: create
CREATE TABLE usage (
    account, quarter, step, kind, labels, measure, amount, charges, stored_amount, stored_charges,
    PRIMARY KEY (account, quarter, step, kind, labels, measure)
) WITHOUT ROWID;
CREATE TABLE terms (digest PRIMARY KEY, body, stored_body) WITHOUT ROWID;
CREATE TABLE accounts (facet, name, account, is_due, is_stored, PRIMARY KEY (account, facet, name)) WITHOUT ROWID;

-- name: add.usage
INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0)
ON CONFLICT DO UPDATE SET amount = amount + excluded.amount, charges = charges + excluded.charges

-- name: add.terms
INSERT OR IGNORE INTO terms VALUES (?, ?, NULL)

-- name: add.accounts
INSERT OR IGNORE INTO accounts VALUES (:facet, :name, :account, true, false)

-- name: stored.usage
INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, 0, 0, ?, ?)
ON CONFLICT DO UPDATE SET stored_amount = excluded.stored_amount, stored_charges = excluded.stored_charges

-- name: stored.terms
INSERT INTO terms VALUES (?, NULL, ?) ON CONFLICT DO UPDATE SET stored_body = excluded.stored_body

-- name: stored.accounts
INSERT INTO accounts VALUES (?, ?, ?, false, true) ON CONFLICT DO UPDATE SET is_stored = true

-- name: wrong_usage
SELECT * FROM usage WHERE (amount, charges) <> (stored_amount, stored_charges)

-- name: wrong_terms
-- One that nothing refers to does no harm, and nor do the rows of such an account.
SELECT digest, body FROM terms WHERE body IS NOT NULL AND body IS NOT stored_body

-- name: wrong_accounts
SELECT facet, name, account, is_due FROM accounts JOIN terms ON digest = account
WHERE is_due <> is_stored AND body IS NOT NULL
