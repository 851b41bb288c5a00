CREATE FUNCTION mm_private.ddl_is_local() RETURNS boolean LANGUAGE sql STABLE
RETURN current_setting('mm.local_ddl', true) IS NOT DISTINCT FROM 'on'
   AND (SELECT rolsuper FROM pg_catalog.pg_roles WHERE rolname = session_user);

CREATE FUNCTION mm_private.refuse_ddl() RETURNS event_trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF mm_private.ddl_is_local() THEN
        RETURN;
    ELSIF TG_EVENT = 'ddl_command_start' THEN
        -- These commit before their end event.
        IF current_query() !~* '\mconcurrently\M' THEN RETURN; END IF;
    ELSIF TG_EVENT = 'sql_drop' THEN
        IF NOT EXISTS (SELECT FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary) THEN RETURN; END IF;
    ELSIF NOT EXISTS (SELECT FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp') THEN
        RETURN;
    END IF;
    RAISE feature_not_supported USING
        MESSAGE = format('pgmm does not replicate %s', TG_TAG),
        DETAIL = 'The schemas of the nodes would differ.',
        HINT = 'A superuser can run it on this node alone after SET mm.local_ddl = on.';
END $$;

CREATE EVENT TRIGGER mm_refuse_start ON ddl_command_start WHEN TAG IN ('CREATE INDEX', 'DROP INDEX')
EXECUTE FUNCTION mm_private.refuse_ddl();
CREATE EVENT TRIGGER mm_refuse_drop ON sql_drop EXECUTE FUNCTION mm_private.refuse_ddl();
CREATE EVENT TRIGGER mm_refuse_end ON ddl_command_end EXECUTE FUNCTION mm_private.refuse_ddl();
ALTER EVENT TRIGGER mm_refuse_start ENABLE ALWAYS;
ALTER EVENT TRIGGER mm_refuse_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER mm_refuse_end ENABLE ALWAYS;
