-- +goose Up
DROP TABLE shop_user_tags;
DROP TABLE shop_tag;
ALTER TABLE users DROP COLUMN admin;
ALTER TABLE audit.log ADD COLUMN source text NOT NULL DEFAULT 'app';
ALTER TABLE audit.log ALTER COLUMN digest SET NOT NULL;
