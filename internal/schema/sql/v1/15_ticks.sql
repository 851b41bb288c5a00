-- A count that mmnode also keeps in its data folder, to notice when either is
-- put back from a backup.
CREATE TABLE mm.ticks (
    only_row  boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    tick      bigint      NOT NULL,
    ticked_at timestamptz NOT NULL
);
INSERT INTO mm.ticks (tick, ticked_at) VALUES (0, clock_timestamp());
