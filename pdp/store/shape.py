"""The project's schema as the database describes it: each object's name and definition.

Shapes are stored, so these descriptions must stay the same across releases and PostgreSQL versions.
"""

import re

from sqlalchemy import Connection, text

from pdp.store.engines import SCHEMA

_POSTGRES = f"""
WITH relation AS (
    SELECT c.* FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = '{SCHEMA}' AND c.relkind NOT IN ('i', 'I', 'S')
)
SELECT 'table ' || relname, concat_ws(' ', relkind, relpersistence, relrowsecurity, relhasrules) FROM relation
UNION ALL
SELECT 'column ' || relname || '.' || attname,
    concat_ws(' ', format_type(atttypid, atttypmod), attnotnull, attidentity, pg_get_expr(adbin, adrelid),
        (SELECT collname FROM pg_collation WHERE oid = attcollation AND collname <> 'default'))
FROM relation JOIN pg_attribute ON attrelid = relation.oid
LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
WHERE attnum > 0 AND NOT attisdropped
UNION ALL
SELECT 'index ' || i.relname, concat_ws(' ', pg_get_indexdef(indexrelid), indisvalid)
FROM relation JOIN pg_index ON indrelid = relation.oid JOIN pg_class i ON i.oid = indexrelid
UNION ALL
SELECT CASE contype WHEN 'c' THEN 'CHECK ' WHEN 'f' THEN 'foreign key ' ELSE 'constraint ' END || conname,
    concat_ws(' ', relname, pg_get_constraintdef(c.oid))
FROM relation JOIN pg_constraint c ON conrelid = relation.oid
WHERE contype <> 'n'
UNION ALL
SELECT 'trigger ' || tgname, concat_ws(' ', pg_get_triggerdef(t.oid), tgenabled)
FROM relation JOIN pg_trigger t ON tgrelid = relation.oid
WHERE NOT tgisinternal OR tgenabled = 'D'
"""

_SQLITE = """
SELECT type || ' ' || name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'
UNION ALL
SELECT 'column ' || m.name || '.' || c.name, c.type || ' ' || c."notnull" || ' ' || coalesce(c.dflt_value, '')
FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table' AND m.name NOT LIKE 'sqlite_%'
"""
# SQLite keeps constraints only in the text of CREATE TABLE, where the migrations put one on each line.
_SQLITE_CONSTRAINT = re.compile(r"CONSTRAINT (\w+) (CHECK|FOREIGN KEY)(.*?),? *$", re.MULTILINE)


def shape_of(connection: Connection) -> dict[str, str]:
    if connection.dialect.name == "postgresql":
        return dict(connection.execute(text(_POSTGRES)).all())
    shape = {}
    for name, definition in connection.execute(text(_SQLITE)):
        shape[name] = definition
        for constraint, kind, body in _SQLITE_CONSTRAINT.findall(definition):
            shape[f"{kind.replace('FOREIGN KEY', 'foreign key')} {constraint}"] = body
    return shape


def differences(expected: dict[str, str], found: dict[str, str]) -> list[str]:
    return [
        f"{name} is {'missing' if name not in found else 'differently defined' if name in expected else 'extra'}"
        for name in sorted(expected.keys() | found.keys(), key=lambda name: (not name.startswith("table"), name))
        if expected.get(name) != found.get(name)
    ]
