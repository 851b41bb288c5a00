-- +goose Up
CREATE VIEW big_orders AS SELECT id, total FROM orders WHERE total > 50;
CREATE TABLE orders_archive AS SELECT id, total, now() AS archived_at FROM orders;
ALTER TABLE orders_archive ADD PRIMARY KEY (id);
ALTER TABLE orders_archive ENABLE ROW LEVEL SECURITY;
CREATE POLICY small ON orders_archive FOR SELECT USING (total < 10);
GRANT SELECT ON orders_archive, big_orders TO PUBLIC;
