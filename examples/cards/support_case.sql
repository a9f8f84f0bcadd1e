-- section: record one
SELECT c.kind, c.status, c.title, c.body, c.account_id, a.customer_id
FROM bank.cases c JOIN bank.accounts a ON a.id = c.account_id WHERE c.id = :case_id;

-- section: claim one optional
SELECT agent, is_yours, expires_at FROM state.claim_on('case', :case_id::text, :clock);

-- section: customer_budgets
SELECT b.budget, b.period, b.amount_left, b.count_left
FROM bank.cases c JOIN bank.accounts a ON a.id = c.account_id,
     state.budgets_left('customer', a.customer_id::text, :clock) b
WHERE c.id = :case_id ORDER BY b.budget, b.period;

-- section: your_budgets
SELECT budget, period, amount_left, count_left FROM state.budgets_left('agent', onemoment.agent(), :clock)
ORDER BY budget, period;

-- section: marks
SELECT m.mark, m.agent, m.marked_at
FROM bank.cases c JOIN bank.accounts a ON a.id = c.account_id,
     state.marks_on('customer', a.customer_id::text, :clock) m
WHERE c.id = :case_id ORDER BY m.mark;
