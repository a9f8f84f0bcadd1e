-- guard: claimed "You have no claim on this case, or its lease has passed. Claim it first." final
SELECT state.owns('case', :case_id::text, :clock);

-- guard: is_open "This case is closed." final
SELECT :record.status = 'open';

-- guard: card_not_closed "This card is closed." final
SELECT status <> 'closed' FROM bank.accounts WHERE id = :record.account_id;

-- guard: whole_cents "An amount has at most two decimals." final
SELECT :amount = round(:amount, 2);

-- write: customer_budget
SELECT amount_left, count_left FROM state.spend('customer', :record.customer_id::text, 'goodwill', :amount);

-- write: agent_budget
SELECT amount_left, count_left FROM state.spend('agent', :agent, 'goodwill', :amount);

-- write: balance
UPDATE bank.accounts SET balance = balance - :amount WHERE id = :record.account_id RETURNING balance;

-- write: credit
INSERT INTO bank.transactions (account_id, amount, category)
VALUES (:record.account_id, -:amount, 'goodwill') RETURNING id;
