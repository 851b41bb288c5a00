GRANT SELECT ON mm.status, mm.nodes, mm.links, mm.sync_progress, mm.problems, mm.table_status TO pg_monitor;
GRANT EXECUTE ON FUNCTION mm.token(), mm.wait_for(text, interval) TO PUBLIC;
