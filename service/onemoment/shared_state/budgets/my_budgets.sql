-- section: my_budgets
SELECT budget, period, amount_left, count_left
FROM state.budgets_left('agent', onemoment.agent(), :clock) ORDER BY budget, period;
