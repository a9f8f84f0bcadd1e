SELECT customer_id, count(*) AS flags FROM bank.customer_flags GROUP BY customer_id;
