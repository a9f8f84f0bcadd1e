"""Types, each with values at its edges, as SQL literals."""

from tests.capture.rig import LARGE_TEXT

CUSTOM_TYPES = """
CREATE EXTENSION vector; CREATE EXTENSION citext; CREATE EXTENSION hstore;
CREATE SCHEMA other;
CREATE TYPE mood AS ENUM ('low', 'it''s "high"', '100%');
CREATE TYPE other.mood AS ENUM ('z', 'a');
CREATE DOMAIN amount AS numeric(12, 2) CHECK (VALUE <> 13);
CREATE DOMAIN amounts AS amount[];
CREATE TYPE address AS ("the street" text, mood mood, zip int[]);
CREATE TYPE float_range AS RANGE (subtype = float8);
"""
KEY_VALUES = {
    "smallint": ["-32768", "0", "32767"],
    "integer": ["-2147483648", "0", "7"],
    "bigint": ["9007199254740993", "-9223372036854775808", "0"],
    "numeric": ["'NaN'", "'-Infinity'", "1.50", "1e-40", "-0.01"],
    "text": ["''", "'false'", r"E'\\N'", r"E'a\tb\nc\r\\.'", "'null é 😀 \"t'", "repeat('t', 200)"],
    "varchar(5)": ["'abcde'", "' '"],
    "char(4)": ["'a'", "'abcd'"],
    "boolean": ["true", "false"],
    "bytea": [r"'\x'", r"'\x00ff5c'"],
    "date": ["'2024-04-03'", "'infinity'", "'0044-03-15 BC'"],
    "timestamp": ["'1969-12-31 23:59:59.999999'", "'-infinity'"],
    "timestamptz": ["'2024-03-31 02:30+05:45'", "'1800-01-01 00:00 Europe/Oslo'", "'infinity'"],
    "uuid": ["'00000000-0000-0000-0000-000000000000'", "'ffffffff-ffff-4fff-bfff-ffffffffffff'"],
    "double precision": ["0.1::float8 + 0.2", "'NaN'", "'-0'", "'5e-324'", "'Infinity'"],
    "interval": ["'-1 year +2 mons -3 days 04:05:06.789'", "'-1 day -1 second'", "'0'"],
    "inet": ["'::1'", "'10.0.0.1/8'"],
    "mood": ["'low'", "'it''s \"high\"'", "'100%'"],
    "amount": ["-0.01", "9999999999.99"],
    "citext": ["'MiXed'", "'other'"],
    "integer[]": ["'{}'", "'{1,NULL}'", "'[0:1][2:2]={{1},{2}}'"],
}
VALUES = KEY_VALUES | {
    "real": ["'3.4028235e38'", "0.1"],
    "numeric(5, -2)": ["12300"],
    "money": ["'-92233720368547758.08'", "'0.01'"],
    '"char"': ["'x'", "''"],
    "name": ["'a name'"],
    "oid": ["4294967295"],
    "time": ["'24:00'", "'00:00:00.000001'"],
    "timetz": ["'01:02:03-07:30'"],
    "timestamp(0)": ["'2024-01-01 00:00:01'"],
    "interval day to second(2)": ["'3 days 01:02:03.45'"],
    "bit(3)": ["'101'"],
    "varbit": ["''", "'10101010101'"],
    "cidr": ["'10.0.0.0/8'"],
    "macaddr": ["'08:00:2b:01:02:03'"],
    "macaddr8": ["'08:00:2b:01:02:03:04:05'"],
    "json": ['\'{"b": 1,  "a": 1.00, "a": 2}\'', "'null'", "'false'", "'\"\\u0000\"'"],
    "jsonb": ["'{\"n\": 12345678901234567890.10}'", "'null'", "'false'", f"to_jsonb({LARGE_TEXT})"],
    "jsonpath": ["'$.a[*] ? (@ > 1)'"],
    "xml": ["'<a b=\"1\">&amp;</a>'", "'text <b/>'"],
    "point": ["'(0.1,-1e300)'"],
    "line": ["'{1,2,3}'"],
    "lseg": ["'[(0,0),(1,1)]'"],
    "box": ["'(0,0),(1,1)'"],
    "box[]": ["'{(1,1),(0,0);(2,2),(0,0)}'"],
    "path": ["'[(0,0),(1,1)]'"],
    "polygon": ["'((0,0),(1,1),(1,0))'"],
    "circle": ["'<(0,0),2>'"],
    "tsvector": ["'a:1A b:2'"],
    "tsquery": ["'a & !b'"],
    "pg_lsn": ["'FFFFFFFF/0'"],
    "pg_snapshot": ["'10:20:12'"],
    "tid": ["'(1,2)'"],
    "xid8": ["'18446744073709551615'"],
    "int2vector": ["'1 2'"],
    "regclass": ["'pg_class'"],
    "int4range": ["'empty'", "'[1,)'"],
    "numrange": ["'(1.10,2]'"],
    "tstzrange": ["'[2024-01-01 00:00+02,infinity)'"],
    "datemultirange": ["'{[2024-04-03,2024-04-05),[2025-01-01,)}'"],
    "float_range": ["'[0.1,0.30000000000000004]'"],
    "text[]": ["ARRAY['NULL', NULL, '', 'a,\"b\"']", f"ARRAY[{LARGE_TEXT}]"],
    "varchar": [LARGE_TEXT, "'short'"],
    "mood[]": ["ARRAY['low', '100%']::mood[]"],
    "other.mood": ["'z'"],
    "amounts": ["'{1.10,NULL}'"],
    "amount[]": ["'{-2.50}'"],
    "amounts[]": ["ARRAY['{1}'::amounts, '{2,3}'::amounts]"],
    "address": ['\'("1, x",low,"{1,2}")\'', "'(,,)'"],
    "address[]": ["ARRAY['(a,low,)'::address]"],
    "hstore": ["'a=>1, b=>NULL'"],
    "vector(3)": ["'[0.1,-1e-38,3.4028235e38]'"],
    "halfvec(2)": ["'[0.1,65504]'"],
    "sparsevec": ["'{2:0.5}/9'"],
}
