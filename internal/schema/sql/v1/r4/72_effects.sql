-- A user's cast may give another value each time, or be missing on a peer. Text that
-- is read as a time may say "now", and t.f may call a function. An extension's casts,
-- and those of a range to its multirange, are taken to repeat.
CREATE OR REPLACE FUNCTION mm_private.rewrite_repeats(reason integer, outline text) RETURNS boolean LANGUAGE sql STABLE
RETURN reason & 3 = 0
    AND regexp_replace(outline,
        ' using (\( )?(?!current_|local|session_|system_|user |'')[^ .]+( : : \S+( [a-z]+)*( \( [\d ,]+ \))?( \[ \])?)*( \))?(?= ,|$)', '', 'g') !~ ' using '
    AND outline !~ ' using .* : : \S*(date|time|range|64617465|74696d65|72616e6765)' -- a quoted name is in hex
    AND NOT EXISTS (SELECT FROM pg_cast c WHERE c.oid >= 16384 AND NOT EXISTS (
        SELECT FROM pg_depend WHERE (classid, objid) = (c.tableoid, c.oid) AND deptype IN ('e', 'i')));
