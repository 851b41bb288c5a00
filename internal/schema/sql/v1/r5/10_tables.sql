-- The peer's last commit before the position, by which a link tells that the peer still has the history that it has applied.
ALTER TABLE mm.journal ADD landmark_xid xid, ADD landmark_at timestamptz, ADD landmark_end pg_lsn;
