-- +goose Up
CREATE TABLE "products" ("id" bigserial primary key, "sku" character varying NOT NULL, "price" decimal(8,2), "meta" jsonb DEFAULT '{}');
CREATE UNIQUE INDEX "index_products_on_sku" ON "products" ("sku");
INSERT INTO "products" ("sku", "price") VALUES ('a;1', 1.5), ('b', 2.5);
ALTER TABLE "orders" ADD "product_id" bigint;
CREATE INDEX "index_orders_on_product_id" ON "orders" ("product_id");
ALTER TABLE "orders" ADD CONSTRAINT "fk_rails_dfb33b2de0" FOREIGN KEY ("product_id") REFERENCES "products" ("id");
