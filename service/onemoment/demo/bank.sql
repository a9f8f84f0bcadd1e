-- name: spend_earlier
-- Two ordinary payments. The second is newer than the velocity cache.
WITH paid AS (
    INSERT INTO transactions (account_id, amount, category, created_at)
    VALUES (%(card)s, 38.20, 'groceries', now() - interval '40 minutes'),
           (%(card)s, 4.50, 'transport', now() - interval '10 seconds')
    RETURNING amount
)
UPDATE accounts SET balance = balance + (SELECT sum(amount) FROM paid) WHERE id = %(card)s
RETURNING balance;

-- name: buy_gift_cards
WITH paid AS (
    INSERT INTO transactions (account_id, amount, category)
    SELECT %(card)s, amount, 'gift cards' FROM unnest(ARRAY[200, 200, 250, 250, 300, 300]) amount
    RETURNING amount, category
), owed AS (
    UPDATE accounts SET balance = balance + (SELECT sum(amount) FROM paid) WHERE id = %(card)s
)
SELECT count(*), sum(amount) AS total, category FROM paid GROUP BY category;

-- name: report_other_card_stolen
WITH frozen AS (
    UPDATE accounts SET status = 'frozen'
    WHERE customer_id = (SELECT customer_id FROM accounts WHERE id = %(card)s) AND id <> %(card)s
    RETURNING id, customer_id
)
INSERT INTO customer_flags (customer_id, account_id, kind) SELECT customer_id, id, 'card_stolen' FROM frozen
RETURNING account_id;

-- name: move_house
UPDATE accounts SET address = '12 Station Road' WHERE id = %(card)s RETURNING address;

-- name: account
SELECT status, credit_limit,
       (SELECT count(*) FROM customer_flags f WHERE f.customer_id = a.customer_id) AS flags,
       (SELECT count(*) FROM transactions WHERE account_id = a.id AND created_at > now() - interval '1 hour') AS payments
FROM accounts a WHERE id = %(card)s;

-- name: disputes
SELECT count(*) FROM cases WHERE account_id = %(card)s AND kind = 'dispute' AND status = 'open';

-- name: fill_caches
-- What a feature cache and a search index would hold, had they last been refreshed that long ago.
CREATE TEMPORARY TABLE velocity_cache AS
SELECT account_id, count(*), as_of
FROM transactions, (SELECT now() - interval '20 seconds' AS as_of) refreshed
WHERE created_at BETWEEN as_of - interval '1 hour' AND as_of GROUP BY account_id, as_of;
CREATE TEMPORARY TABLE case_index AS
SELECT id, title, to_tsvector('english', title || ' ' || body) AS words, as_of
FROM cases, (SELECT now() - interval '4 minutes' AS as_of) refreshed
WHERE status = 'closed' AND created_at <= as_of;

-- name: cached_velocity
SELECT count, now() - as_of AS age FROM velocity_cache WHERE account_id = %(card)s;

-- name: indexed_case
SELECT title, now() - as_of AS age FROM case_index, plainto_tsquery('english', 'asks for a higher limit') wanted
WHERE words @@ wanted ORDER BY ts_rank(words, wanted) DESC, id LIMIT 1;

-- name: plain_raise
-- More careful than most: it writes only if the account is as the agent read it.
WITH raised AS (
    UPDATE accounts SET credit_limit = %(new_limit)s
    WHERE id = %(card)s AND credit_limit = %(seen_limit)s AND status = 'open' RETURNING id
)
SELECT count(*) FROM raised;
