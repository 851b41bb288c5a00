GRANT SELECT ON mm.sequences TO pg_monitor;
