-- section: account one
SELECT customer_id, status, address, credit_limit, balance FROM bank.accounts WHERE id = :account_id;

-- section: flags
-- A flag on any of the customer's cards counts for all of them.
SELECT f.id, f.kind, f.account_id
FROM bank.customer_flags f JOIN bank.accounts a USING (customer_id)
WHERE a.id = :account_id ORDER BY f.id;

-- section: velocity one
-- No upper bound: a payment newer than the receipt's clock must count.
SELECT count(*) AS count, coalesce(sum(amount), 0) AS total
FROM bank.transactions
WHERE account_id = :account_id AND amount > 0 AND created_at > :clock - interval '1 hour';

-- section: payments limit 20
SELECT id, amount, category, created_at
FROM bank.transactions
WHERE account_id = :account_id AND amount > 0 AND created_at > :clock - interval '1 hour'
ORDER BY created_at DESC, id DESC;

-- section: monthly_spend
SELECT category, count, total, largest FROM views.monthly_spend(:clock)
WHERE account_id = :account_id ORDER BY category;

-- section: disputes
SELECT id, title FROM bank.cases
WHERE account_id = :account_id AND kind = 'dispute' AND status = 'open' ORDER BY id;

-- section: similar_cases search cases for :question top 3
SELECT id, title, resolution FROM bank.cases WHERE status = 'closed';
