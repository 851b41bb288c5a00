-- +goose NO TRANSACTION
-- +goose Up
CREATE INDEX CONCURRENTLY IF NOT EXISTS "index_orders_on_user_id" ON "orders" ("user_id");
CREATE UNIQUE INDEX CONCURRENTLY "index_users_on_lower_email" ON "users" (lower(email));
DROP INDEX CONCURRENTLY IF EXISTS "index_users_on_created_at";
