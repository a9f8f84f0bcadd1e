-- The bank's own database, with made-up data. Run it once, in an empty database.

CREATE TABLE accounts (
    id bigint PRIMARY KEY,
    customer_id bigint NOT NULL,
    status text NOT NULL DEFAULT 'open' CHECK (status IN ('open', 'frozen', 'closed')),
    address text NOT NULL,
    credit_limit numeric(12, 2) NOT NULL DEFAULT 5000,
    balance numeric(12, 2) NOT NULL DEFAULT 0  -- What the customer owes: the sum of the transactions.
);

CREATE TABLE transactions (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    account_id bigint NOT NULL REFERENCES accounts,
    amount numeric(12, 2) NOT NULL,  -- A payment is above zero; a repayment or a credit is below.
    category text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE customer_flags (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer_id bigint NOT NULL,
    account_id bigint REFERENCES accounts,  -- The card that caused it, if one did.
    kind text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE cases (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    account_id bigint NOT NULL REFERENCES accounts,
    kind text NOT NULL CHECK (kind IN ('limit', 'fraud', 'dispute', 'service')),
    status text NOT NULL DEFAULT 'open' CHECK (status IN ('open', 'closed')),
    title text NOT NULL,
    body text NOT NULL,
    resolution text,
    created_at timestamptz NOT NULL DEFAULT now()
);

-- The bank's mailer sends what is put here.
CREATE TABLE outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer_id bigint NOT NULL,
    body text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX ON accounts (customer_id);
CREATE INDEX ON transactions (account_id, created_at);
CREATE INDEX ON customer_flags (customer_id);
CREATE INDEX ON cases (account_id);

-- Customer n owns cards 2n-1 and 2n. Customers 1 to 50 are in good standing, with no flag and no case,
-- and live traffic leaves them alone.
INSERT INTO accounts (id, customer_id, address)
SELECT n, (n + 1) / 2, (n + 1) / 2 || ' Mill Lane' FROM generate_series(1, 400) n;

-- Twenty payments a card, from two days to six weeks ago.
INSERT INTO transactions (account_id, amount, category, created_at)
SELECT card, 4 + (card * 7919 + n * 104729) % 9000 / 100.0,
       (ARRAY['groceries', 'fuel', 'restaurants', 'transport', 'pharmacy', 'clothing'])[1 + (card + n * n) % 6],
       now() - n * interval '49 hours' - card * interval '1 minute'
FROM generate_series(20, 1, -1) n, generate_series(1, 400) card;

UPDATE accounts SET balance = (SELECT sum(amount) FROM transactions WHERE account_id = accounts.id);

INSERT INTO customer_flags (customer_id, account_id, kind, created_at) VALUES
    (191, 381, 'missed_repayment', now() - interval '9 days'),
    (192, 384, 'card_stolen', now() - interval '2 days'),
    (193, NULL, 'identity_review', now() - interval '5 hours');

UPDATE accounts SET status = 'frozen' WHERE id = 384;

-- Cases 1 to 24 are closed; 25 to 30 are open.
INSERT INTO cases (account_id, kind, title, body, resolution, status, created_at)
SELECT 200 + 3 * n, kind, title, body, resolution,
       CASE WHEN resolution IS NULL THEN 'open' ELSE 'closed' END, now() - (31 - n) * interval '1 day'
FROM (VALUES
    (1, 'limit', 'Higher limit after a pay rise',
     'The customer earns more in a new job and asks for a higher limit. Two years of repayments on time.',
     'Raised from 5,000 to 7,500.'),
    (2, 'limit', 'More credit for a family holiday',
     'Flights and a hotel would take the card past its limit. Spending is steady and the balance is low.',
     'Raised by 2,000.'),
    (3, 'limit', 'Limit increase with repayments overdue',
     'The customer wants more credit, but the last two monthly repayments were missed.',
     'Declined until three repayments arrive on time.'),
    (4, 'limit', 'Raise would pass the cap across two cards',
     'The limit asked for is reasonable alone, but both cards together would pass what one customer may borrow.',
     'Offered a smaller raise.'),
    (5, 'limit', 'Room for a home repair',
     'A broken boiler must be replaced this week, and the invoice is larger than the credit left.',
     'Raised by 1,500 after the invoice was seen.'),
    (6, 'limit', 'Card left unused for two years',
     'A yearly review found no payment since the card was issued, and no reply to two letters.',
     'Limit cut to 1,000.'),
    (7, 'limit', 'New card, early request for more credit',
     'The account is six weeks old and has had one statement. The customer asks to double the limit.',
     'Declined: too little history.'),
    (8, 'fraud', 'Stolen wallet, then a run of small payments',
     'The wallet was taken on a train. Nine contactless payments followed within the hour.',
     'Card frozen and the payments refunded.'),
    (9, 'fraud', 'Account taken over through a changed phone number',
     'Someone passed the phone check, changed the contact number and ordered a second card to another address.',
     'Both cards replaced and the number restored.'),
    (10, 'fraud', 'Card tested with tiny online charges',
     'Several charges of under 1.00 came from unknown websites, followed by one large order for electronics.',
     'The large order was blocked and the card replaced.'),
    (11, 'fraud', 'Cash withdrawn in two countries in one hour',
     'The card was used at home and at a cash machine abroad at nearly the same time. It was probably copied.',
     'Withdrawal refunded and the card replaced.'),
    (12, 'fraud', 'Caller posed as the bank',
     'The customer read a one-time code to a caller who claimed to be from the fraud team.',
     'Two transfers recalled and the password reset.'),
    (13, 'fraud', 'Unusual spending was the customer''s own',
     'A burst of payments in a new city set off an alert. The customer had moved there for work.',
     'Flag cleared after a call back.'),
    (14, 'dispute', 'Charged twice at a restaurant',
     'The terminal showed an error, the customer paid again, and both payments went through.',
     'The second payment was refunded.'),
    (15, 'dispute', 'Order never arrived',
     'A jacket bought online was never delivered, and the shop does not answer.',
     'Charged back to the shop.'),
    (16, 'dispute', 'Subscription billed after it was cancelled',
     'A streaming service took three more monthly payments after confirming the cancellation.',
     'Three payments refunded and the merchant blocked.'),
    (17, 'dispute', 'Hotel deposit not released',
     'A deposit still reduces the available credit two weeks after check-out.',
     'The hold was released.'),
    (18, 'dispute', 'Unknown name on the statement',
     'The customer did not recognise a merchant. It was the trading name of their gym.',
     'Withdrawn by the customer.'),
    (19, 'service', 'Late fee after a bank holiday',
     'The repayment was sent on the due date and arrived a day late. It is the first late fee in four years.',
     'Fee of 25.00 credited.'),
    (20, 'service', 'Card declined abroad',
     'The card was refused at a car hire desk, though there was enough credit.',
     'Travel noted, and 15.00 credited for the trouble.'),
    (21, 'service', 'Statements sent to an old address',
     'The customer moved house and missed two statements, so interest was added.',
     'Address corrected and the interest credited.'),
    (22, 'service', 'Replacement card did not come',
     'A card ordered three weeks ago has not arrived.',
     'That card was cancelled and another sent by courier.'),
    (23, 'service', 'Cannot keep up after losing a job',
     'The customer is out of work and cannot make the minimum repayment.',
     'Interest paused for three months.'),
    (24, 'service', 'Foreign exchange fee was a surprise',
     'An online shop priced in the home currency but billed from abroad, which added a fee.',
     'Fee explained and credited once.'),
    (25, 'service', 'Late fee while in hospital',
     'The customer missed a due date during a hospital stay and asks for the fee back.', NULL),
    (26, 'dispute', 'Fuel pump charged the wrong amount',
     'The receipt shows 42.10 and the statement shows 142.10.', NULL),
    (27, 'service', 'Annual fee charged twice',
     'The yearly card fee appears on two statements in a row.', NULL),
    (28, 'dispute', 'Refund promised but not received',
     'The shop accepted returned shoes a month ago and no refund has appeared.', NULL),
    (29, 'fraud', 'Payments the customer did not make',
     'Three taxi rides were charged on a night when the customer was at home.', NULL),
    (30, 'service', 'Interest charged on a cleared balance',
     'The statement was repaid in full, yet the next one shows interest.', NULL)
) AS written (n, kind, title, body, resolution)
ORDER BY n;
