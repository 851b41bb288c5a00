-- +goose Up
ALTER TABLE "users" ADD "admin" boolean DEFAULT FALSE NOT NULL;
ALTER TABLE "users" ADD "created_at" timestamp(6) DEFAULT CURRENT_TIMESTAMP NOT NULL;
CREATE INDEX "index_users_on_created_at" ON "users" ("created_at");
COMMENT ON COLUMN "users"."admin" IS 'May see everything';
