-- +goose Up
-- +goose StatementBegin
CREATE EXTENSION IF NOT EXISTS pgcrypto;
CREATE SCHEMA audit;
SET LOCAL search_path = audit, public;
CREATE TABLE log (at timestamptz NOT NULL DEFAULT clock_timestamp(), user_id bigint, digest bytea) PARTITION BY HASH (user_id);
DO $$ BEGIN
  FOR i IN 0..1 LOOP
    EXECUTE format('CREATE TABLE log_%s PARTITION OF log FOR VALUES WITH (MODULUS 2, REMAINDER %1$s)', i);
  END LOOP;
END $$;
CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $body$
BEGIN
  INSERT INTO audit.log (user_id, digest) VALUES (NEW.id, public.digest(NEW.email, 'sha1'));
  RETURN NEW;
END $body$;
DROP TRIGGER IF EXISTS audited ON users;
CREATE TRIGGER audited AFTER UPDATE ON users FOR EACH ROW EXECUTE FUNCTION record();
-- +goose StatementEnd
