-- section: today one
SELECT true AS is_open;
