-- Commands that fire no event trigger replicate when `mmctl ddl` passes them through here.

-- Nodes that are databases of one server share their roles.
CREATE FUNCTION mm_private.server_id() RETURNS text LANGUAGE sql STABLE
RETURN md5(concat_ws(' ', (pg_control_system()).system_identifier, current_setting('port'), current_setting('data_directory')));

CREATE FUNCTION mm_private.run_unseen(sql text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    outline text := (mm_private.lex(convert_to(sql, 'UTF8'), 0)).outline;
    role    name := (mm_private.name_parts(split_part(outline, ' ', 3)))[1];
    path    text := current_setting('search_path');
    shipped text := sql;
    secret  text;
BEGIN
    IF outline ~ '^\w+ (database|tablespace|system) | on (database|tablespace|parameter) | in database ' THEN
        PERFORM mm_private.refuse_to_replicate('a command on a database, a tablespace or the server''s settings',
            'These differ from node to node.', 'Run it on each node with psql.');
    END IF;
    PERFORM mm_private.take_turn();
    PERFORM mm_private.forget_dropped();
    EXECUTE sql;
    PERFORM mm_private.forget_dropped();
    -- The peers get the password's hash, and the text goes into no log of ours.
    IF outline ~ '^(create|alter) (role|user|group) .* password ''' THEN
        secret := (SELECT rolpassword FROM pg_authid WHERE rolname = role);
        shipped := mm_private.with_password(sql, coalesce(secret, ''));
    END IF;
    PERFORM mm_private.require_on_peers(current_user::text::regrole, mm_private.items('role', ARRAY(
        SELECT oid FROM pg_authid WHERE rolname IN (
            SELECT parts[1] FROM mm_private.names_after(outline, 'grant|revoke|to|from|by|role|user|group|admin|,') parts)
          AND NOT (outline ~ '^(create|drop) ' AND rolname = role))));
    PERFORM mm_private.send(jsonb_build_object('step', 'unseen', 'role', current_user, 'sql', shipped,
        'settings', jsonb_build_object('search_path', path, 'TimeZone', current_setting('TimeZone'), 'DateStyle', current_setting('DateStyle')),
        'server', CASE WHEN outline !~ '^reassign | event trigger ' THEN mm_private.server_id() END));
END $$;
