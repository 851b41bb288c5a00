-- +goose Up
ALTER TABLE "orders" ADD COLUMN "currency" varchar(3) NULL;
ALTER TABLE "orders" ALTER COLUMN "currency" SET DEFAULT 'EUR';
UPDATE "orders" SET "currency" = 'USD' WHERE "currency" IS NULL; SET CONSTRAINTS ALL IMMEDIATE;
ALTER TABLE "orders" ALTER COLUMN "currency" SET NOT NULL;
