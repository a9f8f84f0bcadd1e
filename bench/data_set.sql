-- At scale 1: 100,000 accounts, 2 million transactions, 50,000 cases of 384 dimensions.
CREATE EXTENSION IF NOT EXISTS vector;
SELECT setseed(0.5);

CREATE TABLE accounts AS
SELECT n::bigint AS id, (n + 1)::bigint / 2 AS customer_id, 'open' AS status, n || ' Market Street' AS address,
       5000::numeric AS credit_limit
FROM generate_series(1, {accounts}) n;

-- In order of time, as a bank would have written them: an account's rows lie far apart.
CREATE TABLE transactions AS
SELECT n::bigint AS id, (n::bigint * 7919 % {accounts}) + 1 AS account_id, (n % 20000 / 100.0)::numeric(10, 2) AS amount,
       now() - interval '30 days' * (1 - n / (20.0 * {accounts}))::float8 AS created_at
FROM generate_series(1, 20 * {accounts}) n;

CREATE TABLE customer_flags AS
SELECT n::bigint AS id, n::bigint * 50 AS customer_id, 'stolen' AS kind FROM generate_series(1, {accounts} / 100) n;

CREATE TABLE cases AS
WITH vectors AS MATERIALIZED (
    SELECT n, array_agg(floor(random() * 19) - 9)::vector(384) AS embedding
    FROM generate_series(0, 999) n, generate_series(1, 384) GROUP BY n)
SELECT id::bigint, id::bigint * 2 AS account_id, 'Case ' || id AS title, embedding
FROM generate_series(1, {accounts} / 2) id JOIN vectors ON n = id % 1000;

ALTER TABLE accounts ADD PRIMARY KEY (id);
ALTER TABLE transactions ADD PRIMARY KEY (id);
ALTER TABLE customer_flags ADD PRIMARY KEY (id);
ALTER TABLE cases ADD PRIMARY KEY (id);
