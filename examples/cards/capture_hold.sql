-- guard: placed_by_you "Another agent placed this hold." overridable
SELECT :hold.agent = :agent;

-- guard: whole_cents "An amount has at most two decimals." final
SELECT :amount = round(:amount, 2);

-- write: hold
SELECT hold_id, captured FROM state.capture(:hold_id, :amount);

-- write: balance "This card is not open."
UPDATE bank.accounts SET balance = balance + :amount
WHERE id = :hold.subject_id::bigint AND status = 'open' RETURNING balance;

-- write: payment
INSERT INTO bank.transactions (account_id, amount, category)
VALUES (:hold.subject_id::bigint, :amount, :category) RETURNING id;
