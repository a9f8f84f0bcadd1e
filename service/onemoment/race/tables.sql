-- A table's columns, with the values that its type or its CHECK constraints name.
SELECT a.attname AS name, t.typcategory AS category, t.typname AS type, a.attnotnull AS required,
       a.attgenerated <> '' AS generated, a.atthasdef OR a.attidentity <> '' AS has_default,
       EXISTS (SELECT FROM pg_index WHERE indrelid = a.attrelid AND indisprimary AND a.attnum = ANY (indkey)) AS in_key,
       EXISTS (SELECT FROM pg_index WHERE indrelid = a.attrelid AND indisunique AND a.attnum = ANY (indkey)) AS in_unique,
       EXISTS (SELECT FROM pg_constraint WHERE conrelid = a.attrelid AND contype = 'f' AND a.attnum = ANY (conkey)) AS refers,
       ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
       || ARRAY(SELECT replace(quoted[1], '''''', '''')
                FROM pg_constraint, regexp_matches(pg_get_constraintdef(oid), '''((?:[^'']|'''')*)''', 'g') quoted
                WHERE contype = 'c' AND (contypid = a.atttypid OR (conrelid = a.attrelid AND conkey = ARRAY[a.attnum]))
       ) AS allowed
FROM pg_attribute a
JOIN pg_type own ON own.oid = a.atttypid
JOIN pg_type t ON t.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
WHERE a.attrelid = %s::regclass AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum
