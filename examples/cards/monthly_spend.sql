SELECT account_id, category, count(*) AS count, sum(amount) AS total, max(amount) AS largest
FROM bank.transactions
WHERE amount > 0 AND created_at > :clock - interval '30 days'
GROUP BY account_id, category;
