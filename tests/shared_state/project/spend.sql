-- write: account_budget
SELECT amount_left, count_left FROM state.spend('account', :account, :budget, :amount);

-- write: agent_budget
SELECT amount_left FROM state.spend('agent', :agent, :budget, :amount);
