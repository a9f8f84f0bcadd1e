-- guard: not_contacted "This customer has already been contacted in the last day." final
SELECT NOT state.is_marked('customer', :record.customer_id::text, 'contacted', :clock);

-- write: mark
SELECT expires_at FROM state.mark_once('customer', :record.customer_id::text, 'contacted', lasts => '1 day');

-- write: message
INSERT INTO bank.outbox (customer_id, body) VALUES (:record.customer_id, :message) RETURNING id;
