-- section: funds one
SELECT capacity, capacity - state.held('account', :account, :clock) AS available
FROM (SELECT 100 - coalesce(sum(captured), 0) AS capacity FROM state.holds WHERE subject_id = :account) unspent;

-- section: marks
SELECT mark, agent FROM state.marks_on('account', :account, :clock);
