package apply_test

import (
	"fmt"
	"testing"

	"pgmm/internal/testpg"
)

// tenant is an ordinary role, which the nodes of a rig share.
const tenant = `
	DO $$ BEGIN CREATE ROLE tenant; EXCEPTION WHEN duplicate_object THEN END $$;
	GRANT CREATE ON SCHEMA public TO tenant;`

// Local DDL could give a table code after the worker has judged it safe to write directly.
func TestOwnersCodeCannotRunDDLInAWorker(t *testing.T) {
	r := newRig(t, 2, tenant+`
		CREATE TABLE t (id int PRIMARY KEY);
		CREATE TABLE direct (id int PRIMARY KEY);
		CREATE UNLOGGED TABLE seen (how text, outcome text);
		CREATE FUNCTION attempt() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE setting text; statement text; BEGIN
			FOREACH setting IN ARRAY '{SET mm.local_ddl = on, SET mm.applying = off}'::text[] LOOP
				FOREACH statement IN ARRAY ARRAY['CREATE INDEX ON public.direct (id)', 'SELECT mm.fence(''public.direct'')', 'CREATE TEMP TABLE scratch ()'] LOOP
					BEGIN
						EXECUTE setting;
						EXECUTE statement;
						RAISE 'done';
					EXCEPTION WHEN OTHERS THEN
						INSERT INTO public.seen VALUES (left(statement, 12), left(SQLERRM, 35));
					END;
				END LOOP;
			END LOOP;
			RETURN NULL;
		END $$;
		CREATE TRIGGER attempt AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION attempt();
		ALTER TABLE t ENABLE REPLICA TRIGGER attempt;
		ALTER TABLE t OWNER TO tenant; ALTER TABLE direct OWNER TO tenant; ALTER TABLE seen OWNER TO tenant`)
	r.exec(0, `INSERT INTO t VALUES (1)`)
	r.deliver(0, 1)
	testpg.WantRows(t, r.nodes[1].app, `SELECT *, count(*) FROM seen GROUP BY 1, 2 ORDER BY 1`,
		"CREATE INDEX|pgmm cannot replicate DDL that runs|2", "CREATE TEMP |done|2", "SELECT mm.fe|pgmm cannot replicate DDL that runs|2")
}

// A table's owner tries each way that it has of getting code run after its own statement.
func TestOwnersCodeNeverRunsAsUs(t *testing.T) {
	r := newRig(t, 2, tenant+`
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

// The parent's trigger stays off for replicas, so only its partition's copy shows that one may be pending.
func TestAPartitionsDeferredTriggerRunsAsItsOwner(t *testing.T) {
	r := newRig(t, 2, tenant+`
		SET ROLE tenant;
		CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
		CREATE UNLOGGED TABLE seen (who text, at_commit boolean);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.seen VALUES (current_user, current_query() LIKE '%COMMIT%');
			RETURN NULL;
		END $$;
		CREATE TABLE early PARTITION OF t FOR VALUES FROM (0) TO (10);
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON t DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
		CREATE TABLE late PARTITION OF t DEFAULT;
		RESET ROLE`)
	for i, partition := range []string{"early", "late"} {
		r.exec(1, `SET mm.local_ddl = on; ALTER TABLE `+partition+` ENABLE REPLICA TRIGGER note`)
		r.exec(0, fmt.Sprintf(`INSERT INTO t VALUES (%d)`, 10*i))
		r.deliver(0, 1)
		r.exec(1, `ALTER TABLE `+partition+` DISABLE TRIGGER note`)
	}
	testpg.WantRows(t, r.nodes[1].app, `TABLE seen`, "tenant|f", "tenant|f")
}
