-- section: said one
SELECT :question AS question, :ids AS ids, :amount AS amount, :tone AS tone, :day AS day, :extra AS extra,
       length(:question) AS length, 0.5::float8 AS half, true AS yes, timestamptz '2030-04-03 09:30Z' AS at,
       interval '1 day' AS span, '\x01'::bytea AS bytes, ARRAY[[1, 2]] AS grid, 'x'::varchar(3) AS short;
