-- guard: not_flagged "This customer has a flag."
SELECT NOT EXISTS (SELECT FROM bank.flags WHERE customer_id = :account.customer_id);

-- guard: covered "The customer's cards do not hold that much between them."
SELECT sum(balance) >= :amount FROM bank.accounts WHERE customer_id = :account.customer_id;

-- write: balance
UPDATE bank.accounts SET balance = balance - :amount WHERE id = :card;

-- write: entry
INSERT INTO bank.entries (account_id, amount, tag) VALUES (:card, -:amount, :tag);
