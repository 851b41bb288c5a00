-- Finds the text of the statement that fired an event trigger. PostgreSQL gives
-- only the whole query, or the error context, so this splits statements as its
-- lexer does. It is no parser: what a statement did is read from the catalog.

-- Returns where the string or quoted name ends that opens at this byte, or NULL.
CREATE FUNCTION mm_private.skip_quoted(source bytea, at integer, escapes boolean) RETURNS integer
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    quote integer := get_byte(source, at);
    size  integer := length(source);
    byte  integer;
BEGIN
    at := at + 1;
    WHILE at < size LOOP
        byte := get_byte(source, at);
        IF byte = quote AND (at + 1 = size OR get_byte(source, at + 1) <> quote) THEN
            RETURN at + 1;
        END IF;
        at := at + CASE WHEN byte = quote OR byte = 92 AND escapes THEN 2 ELSE 1 END;
    END LOOP;
    RETURN NULL;
END $$;

-- The same for a block comment, which nests.
CREATE FUNCTION mm_private.skip_comment(source bytea, at integer) RETURNS integer LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    depth integer := 0;
BEGIN
    WHILE at < length(source) LOOP
        CASE substr(source, at + 1, 2)
            WHEN '/*' THEN depth := depth + 1; at := at + 2;
            WHEN '*/' THEN depth := depth - 1; at := at + 2;
            ELSE at := at + 1;
        END CASE;
        IF depth = 0 THEN RETURN at; END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Reads the statement of a UTF-8 source that begins at a byte offset. Its
-- outline is its tokens with single spaces between: words in lower case, a dotted
-- name as one token, a quoted name as " and its hex, and any string as '.
-- next is NULL if a quote or a comment never ends.
CREATE FUNCTION mm_private.lex(source bytea, at integer, OUT sql text, OUT outline text, OUT next integer)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    size        integer := length(source);
    backslashes boolean := NOT current_setting('standard_conforming_strings')::boolean;
    tokens      text[] := '{}';
    token       text;
    previous    text := '';
    escapes     boolean := false;
    byte        integer;
    pair        bytea;
    tag         bytea;
    began       integer;
    first       integer;
    last        integer;
    parens      integer := 0;
    blocks      integer := 0;
BEGIN
    WHILE at < size LOOP
        byte := get_byte(source, at);
        began := at;
        at := at + 1;
        CONTINUE WHEN byte <= 32;
        pair := substr(source, at, 2);
        IF byte >= 128 OR byte | 32 BETWEEN 97 AND 122 OR byte BETWEEN 48 AND 57 OR byte = 95 THEN
            WHILE at < size LOOP
                byte := get_byte(source, at);
                EXIT WHEN NOT (byte | 32 BETWEEN 97 AND 122 OR byte = 95 OR byte BETWEEN 48 AND 57 OR byte >= 128
                               OR byte = 36 AND get_byte(source, began) > 57);
                at := at + 1;
            END LOOP;
            token := lower(convert_from(substr(source, began + 1, at - began), 'UTF8') COLLATE "C");
            IF token = 'e' AND byte = 39 THEN
                token := '''';
                escapes := true;
                at := mm_private.skip_quoted(source, at, true);
            ELSIF token = 'atomic' AND previous = 'begin' AND parens = 0 AND tokens[1] = 'create'
               OR token = 'case' AND blocks > 0 AND previous NOT IN ('as', '.') THEN
                blocks := blocks + 1;
            ELSIF token = 'end' AND blocks > 0 AND previous NOT IN ('as', '.') THEN
                blocks := blocks - 1;
            END IF;
        ELSIF byte = 39 THEN
            token := '''';
            -- A string that goes on in the next line is of the same kind.
            escapes := backslashes OR escapes AND previous = '''';
            at := mm_private.skip_quoted(source, began, escapes);
        ELSIF byte = 34 THEN
            at := mm_private.skip_quoted(source, began, false);
            token := '"' || encode(substr(source, began + 2, at - began - 2), 'hex');
        ELSIF pair = '--' THEN
            WHILE at < size AND get_byte(source, at) NOT IN (10, 13) LOOP
                at := at + 1;
            END LOOP;
            CONTINUE;
        ELSIF pair = '/*' THEN
            at := mm_private.skip_comment(source, began);
            CONTINUE;
        ELSIF byte = 59 AND parens = 0 AND blocks = 0 THEN
            EXIT WHEN first IS NOT NULL;
            CONTINUE;
        ELSE
            token := chr(byte);
            parens := parens + CASE byte WHEN 40 THEN 1 WHEN 41 THEN -1 ELSE 0 END;
            tag := CASE byte WHEN 36 THEN decode(substring(encode(substr(source, at, 300), 'escape')
                                                FROM '^\$(?:(?:[A-Za-z_]|\\[23]\d\d)(?:[A-Za-z_0-9]|\\[23]\d\d)*)?\$'), 'escape') END;
            IF tag IS NOT NULL THEN
                token := '''';
                at := began + length(tag);
                at := at + nullif(position(tag IN substr(source, at + 1)), 0) - 1 + length(tag);
            END IF;
        END IF;
        tokens := tokens || token;
        previous := token;
        first := coalesce(first, began);
        last := at;
    END LOOP;
    sql := convert_from(substr(source, first + 1, last - first), 'UTF8');
    outline := replace(array_to_string(tokens, ' '), ' . ', '.');
    next := at;
END $$;

CREATE FUNCTION mm_private.statements(source bytea, at integer DEFAULT 0, OUT sql text, OUT outline text, OUT next integer)
RETURNS SETOF record LANGUAGE plpgsql STABLE AS $$
BEGIN
    next := at;
    WHILE next < length(source) LOOP
        SELECT l.* INTO sql, outline, next FROM mm_private.lex(source, next) l;
        IF outline <> '' OR next IS NULL THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;

-- The parts of a name in an outline.
CREATE FUNCTION mm_private.name_parts(token text) RETURNS name[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT CASE WHEN part LIKE '"%' THEN replace(convert_from(decode(substr(part, 2), 'hex'), 'UTF8'), '""', '"') ELSE part END::name
                 FROM unnest(string_to_array(token, '.')) part);
END $$;

-- Commands on what belongs to the server, and on event triggers, fire no event trigger.
CREATE FUNCTION mm_private.is_unseen(outline text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN outline ~ '^(create|alter|drop) (role|user(?! mapping (for|if) )|group|database|tablespace|system|event trigger) '
    OR outline ~ '^(comment|security label( for \S+)?) on (role|database|tablespace|event trigger) '
    OR outline ~ '^(grant|revoke) ' AND (outline !~ ' on ' OR outline ~ ' on (database|tablespace|parameter) (?!(to|from|,) )')
    OR outline ~ '^reassign ';

CREATE FUNCTION mm_private.is_ddl(outline text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN outline ~ '^(create|alter|drop|comment|grant|revoke|refresh|import|security) ' AND NOT mm_private.is_unseen(outline);

CREATE FUNCTION mm_private.next_ddl(source bytea, at integer, OUT sql text, OUT outline text, OUT next integer)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    next := at;
    WHILE next < length(source) LOOP
        SELECT l.* INTO sql, outline, next FROM mm_private.lex(source, next) l;
        IF next IS NOT NULL AND mm_private.is_ddl(outline) THEN
            RETURN;
        END IF;
    END LOOP;
    sql := NULL;
    outline := NULL;
END $$;

-- How far this session has got in its query, and which query that is. A session
-- reads back its own value, and keeps it across a COMMIT or ROLLBACK in the query.
CREATE UNLOGGED SEQUENCE mm_private.query_began;
CREATE UNLOGGED SEQUENCE mm_private.query_offset MINVALUE 0;

-- The next DDL statement of the client's query. rest is the query after it, for
-- the first such statement only. alone says that the query holds nothing else.
CREATE FUNCTION mm_private.top_statement(OUT sql text, OUT outline text, OUT rest bytea, OUT alone boolean) LANGUAGE plpgsql AS $$
DECLARE
    source bytea := convert_to(current_query(), 'UTF8');
    began  bigint := extract(epoch FROM statement_timestamp()) * 1000000;
    at     integer := 0;
    next   integer;
BEGIN
    BEGIN
        IF currval('mm_private.query_began') = began THEN
            at := currval('mm_private.query_offset');
        END IF;
    EXCEPTION WHEN object_not_in_prerequisite_state THEN
        IF current_query() ~* 'discard' AND EXISTS (SELECT FROM mm_private.statements(source) s WHERE s.outline = 'discard sequences') THEN
            RETURN;
        END IF;
    END;
    SELECT d.* INTO sql, outline, next FROM mm_private.next_ddl(source, at) d;
    PERFORM setval('mm_private.query_began', began), setval('mm_private.query_offset', coalesce(next, length(source)));
    rest := CASE at WHEN 0 THEN substr(source, next + 1) END;
    alone := at = 0 AND octet_length(btrim(current_query(), E' \t\r\n;')) = octet_length(sql);
END $$;

-- How far each EXECUTE of several statements has got. An error ends the EXECUTE
-- and takes its row along.
CREATE UNLOGGED TABLE mm_private.executing (
    xid     xid8    NOT NULL,
    context text    NOT NULL,
    next    integer NOT NULL,
    PRIMARY KEY (xid, context)
);

-- The statement that a procedural language is running, from the frames of the
-- error context above our own. It is NULL where there is no text to be had.
CREATE FUNCTION mm_private.nested_statement(frames text, OUT sql text, OUT outline text) LANGUAGE plpgsql AS $$
DECLARE
    ends   integer := regexp_instr(frames, '"(\nPL/\w+ (function|procedure|anonymous)|$)');
    source bytea;
    at     integer;
BEGIN
    IF frames NOT LIKE 'SQL statement "%' OR ends <= 15 THEN
        RETURN;
    END IF;
    source := convert_to(substr(frames, 16, ends - 16), 'UTF8');
    DELETE FROM mm_private.executing WHERE xid = pg_current_xact_id() AND context = md5(frames) RETURNING next INTO at;
    SELECT d.* INTO sql, outline, at FROM mm_private.next_ddl(source, coalesce(at, 0)) d;
    IF (SELECT d.sql FROM mm_private.next_ddl(source, at) d) IS NULL THEN
        RETURN;
    ELSIF position('local_ddl' IN source) > 0 THEN
        sql := NULL; -- we would not hear of each statement
        outline := NULL;
    ELSE
        INSERT INTO mm_private.executing VALUES (pg_current_xact_id(), md5(frames), at);
    END IF;
END $$;
