SELECT c.id, c.logged_at, c.table_schema, c.table_name, c.kind, c.key,
       coalesce(c.winner_node, ''), c.winner_committed_at, c.winner_row,
       coalesce(c.loser_node, ''), c.loser_committed_at, c.loser_row,
       -- The table may have lost columns since, or be gone.
       ARRAY(SELECT k FROM jsonb_object_keys(coalesce(c.loser_row, '{}') || coalesce(c.winner_row, '{}')) k
             LEFT JOIN pg_attribute a ON a.attrelid = to_regclass(format('%I.%I', c.table_schema, c.table_name)) AND a.attname = k
             ORDER BY a.attnum, k),
       c.differing_columns
FROM mm.conflicts c
WHERE (@id = '' OR c.id = @id)
  AND (@schemas::text[] IS NULL OR (c.table_schema, c.table_name) IN (SELECT * FROM unnest(@schemas::text[], @names::text[])))
  AND (@node = '' OR @node IN (c.winner_node, c.loser_node))
  AND (@kind = '' OR c.kind = @kind)
  AND c.logged_at >= @since AND (@until::timestamptz IS NULL OR c.logged_at <= @until)
ORDER BY c.logged_at DESC, c.id
LIMIT nullif(@limit::bigint, 0)
