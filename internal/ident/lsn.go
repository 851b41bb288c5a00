package ident

import "github.com/jackc/pglogrepl"

// LSN is a position in one server's WAL.
type LSN = pglogrepl.LSN
