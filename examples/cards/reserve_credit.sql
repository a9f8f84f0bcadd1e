-- guard: is_open "This card is not open." final
SELECT :card.status = 'open';

-- guard: whole_cents "An amount has at most two decimals." final
SELECT :amount = round(:amount, 2);

-- write: hold
-- The capacity is the bank's figure at the check, not one that the agent saw or sent.
SELECT hold_id, amount, expires_at
FROM state.reserve('account', :account_id::text, :amount,
                   capacity => :card.credit_limit - :card.balance, lasts => '15 minutes');
