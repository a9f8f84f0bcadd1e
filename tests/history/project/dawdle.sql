-- Leaves time for a commit to land between two sections.
CREATE OR REPLACE FUNCTION state.dawdle() RETURNS boolean LANGUAGE sql STABLE
AS 'SELECT pg_sleep(0.003) IS NOT NULL';
