-- +goose Up
-- +goose StatementBegin
DO $$ BEGIN
  IF NOT EXISTS (SELECT FROM information_schema.columns WHERE table_name = 'users' AND column_name = 'handle') THEN
    ALTER TABLE users ADD COLUMN handle text;
    UPDATE users SET handle = split_part(email, '@', 1);
  END IF;
  BEGIN
    ALTER TABLE orders ADD CONSTRAINT total_positive CHECK (total >= 0);
  EXCEPTION WHEN duplicate_object THEN NULL;
  END;
END $$;
-- +goose StatementEnd
