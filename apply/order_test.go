package apply_test

import (
	"testing"

	"pgmm/internal/testpg"
)

// Each row takes the name that the row above it has just given up, so in key order the first would clash.
func TestUniqueValuesAreHandedOverInOneAttempt(t *testing.T) {
	r := newRig(t, 2, `
		CREATE TABLE items (id int PRIMARY KEY, name text UNIQUE, v int) WITH (autovacuum_enabled = off);
		INSERT INTO items SELECT id, id, 0 FROM generate_series(1, 4000) id`)
	r.exec(0, `DO $$ BEGIN
		DELETE FROM items WHERE id = 1501;
		FOR n IN REVERSE 1500..1 LOOP
			UPDATE items SET name = n + 1 WHERE id = n;
			UPDATE items SET v = 1 WHERE id = n + 2000;
		END LOOP;
		INSERT INTO items VALUES (0, 1, 0);
	END $$`)
	r.deliver(0, 1)
	r.wantEqual("items")
	r.wantAtMost(3002, "n_tup_ins - 4000 + n_tup_upd + n_tup_del", "n_tup_ins > 4000")
	// The 1,500 that keep their names are found in one pass.
	r.wantAtMost(1510, "idx_scan", "true")
}

func TestATriggerSeesRowsInTheAuthorsOrder(t *testing.T) {
	r := newRig(t, 2, `
		CREATE TABLE items (id int PRIMARY KEY, name text UNIQUE, v int);
		INSERT INTO items SELECT id, id, 0 FROM generate_series(1, 3) id;
		CREATE UNLOGGED TABLE seen (turn serial, id int);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.seen (id) VALUES (NEW.id); RETURN NULL; END';
		CREATE TRIGGER note AFTER UPDATE ON items FOR EACH ROW EXECUTE FUNCTION note();
		ALTER TABLE items ENABLE REPLICA TRIGGER note`)
	r.exec(0, `UPDATE items SET v = 1 WHERE id = 3; UPDATE items SET name = 'x' WHERE id = 1; UPDATE items SET v = 1 WHERE id = 2`)
	r.deliver(0, 1)
	testpg.WantRows(t, r.nodes[1].app, `SELECT id FROM seen ORDER BY turn`, "3", "1", "2")
}
