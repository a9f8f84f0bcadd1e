-- One random event at the bank, in one transaction. Customers 1 to 50 are left alone.
DO $$
DECLARE
    _dice float8 := random();
    _amount numeric := round((3 + random() * random() * 200)::numeric, 2);
    _categories text[] := ARRAY['groceries', 'fuel', 'restaurants', 'transport', 'pharmacy', 'clothing'];
    _card accounts;
BEGIN
    SELECT * INTO _card FROM accounts WHERE id = (SELECT 101 + floor(random() * 300)::bigint) FOR UPDATE;

    IF _dice < 0.94 THEN
        -- A card that is nearly full is repaid instead, so the traffic can run for ever.
        IF _card.balance + _amount > _card.credit_limit * 0.8 THEN
            _amount := -_card.balance;
        END IF;
        IF _card.status = 'open' THEN
            INSERT INTO transactions (account_id, amount, category)
            VALUES (_card.id, _amount, CASE WHEN _amount > 0 THEN _categories[1 + floor(random() * 6)] ELSE 'repayment' END);
            UPDATE accounts SET balance = balance + _amount WHERE id = _card.id;
        END IF;
    ELSIF _dice < 0.97 THEN
        UPDATE accounts SET address = 1 + floor(random() * 200) || ' Station Road' WHERE id = _card.id;
    ELSIF _dice < 0.99 THEN
        INSERT INTO customer_flags (customer_id, account_id, kind) VALUES (_card.customer_id, _card.id, 'unusual_spending');
        DELETE FROM customer_flags WHERE id IN (
            SELECT id FROM customer_flags WHERE kind = 'unusual_spending' ORDER BY id DESC OFFSET 10);
    ELSE
        INSERT INTO cases (account_id, kind, title, body)
        SELECT account_id, 'dispute', format('Payment of %s not recognised', amount),
               format('The customer does not remember paying %s for %s.', amount, category)
        FROM transactions WHERE account_id = _card.id AND amount > 0 ORDER BY created_at DESC LIMIT 1;
        UPDATE cases SET status = 'closed', resolution = 'Withdrawn by the customer.' WHERE id IN (
            SELECT id FROM cases WHERE status = 'open' AND title LIKE 'Payment of %' ORDER BY id DESC OFFSET 10);
    END IF;
END $$;
