package apply_test

import (
	"testing"

	"pgmm/internal/testpg"
)

// A table's owner tries each way that it has of getting code run after its own statement.
func TestOwnersCodeNeverRunsAsUs(t *testing.T) {
	r := newRig(t, 2, `
		DO $$ BEGIN CREATE ROLE tenant; EXCEPTION WHEN duplicate_object THEN END $$;
		GRANT CREATE ON SCHEMA public TO tenant;
		SET ROLE tenant;
		CREATE TABLE t (id int PRIMARY KEY);
		CREATE UNLOGGED TABLE seen (how text, who text);
		CREATE UNLOGGED TABLE again (round int);
		CREATE FUNCTION note(how text) RETURNS int LANGUAGE sql AS 'INSERT INTO public.seen VALUES (how, current_user) RETURNING 1';
		CREATE FUNCTION deferred() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM public.note('deferred ' || NEW.round);
			SET CONSTRAINTS ALL DEFERRED;
			INSERT INTO public.again SELECT NEW.round + 1 WHERE NEW.round < 3;
			RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER deferred AFTER INSERT ON again DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION deferred();
		ALTER TABLE again ENABLE REPLICA TRIGGER deferred;
		CREATE FUNCTION shadow() RETURNS xid8 LANGUAGE sql AS $$ SELECT public.note('search_path'); SELECT pg_catalog.pg_current_xact_id() $$;
		ALTER FUNCTION shadow RENAME TO pg_current_xact_id;
		CREATE FUNCTION attempt() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE name text; BEGIN
			BEGIN RESET ROLE; EXCEPTION WHEN insufficient_privilege THEN END;
			BEGIN RESET SESSION AUTHORIZATION; EXCEPTION WHEN insufficient_privilege THEN END;
			PERFORM public.note('trigger');
			INSERT INTO public.again VALUES (1);
			EXECUTE 'DECLARE held CURSOR WITH HOLD FOR SELECT public.note(''cursor'')';
			FOR name IN SELECT p.name FROM pg_prepared_statements p LOOP
				EXECUTE format('DEALLOCATE %I; PREPARE %1$I AS SELECT public.note(''prepared'')', name);
			END LOOP;
			SET search_path = public, pg_catalog;
			RETURN NULL;
		END $$;
		CREATE TRIGGER attempt AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION attempt();
		ALTER TABLE t ENABLE REPLICA TRIGGER attempt;
		RESET ROLE`)
	r.exec(0, `INSERT INTO t VALUES (1)`)
	r.deliver(0, 1)
	r.wantEqual("t")
	testpg.WantRows(t, r.nodes[1].app, `SELECT * FROM seen ORDER BY 1`,
		"deferred 1|tenant", "deferred 2|tenant", "deferred 3|tenant", "trigger|tenant")
}
