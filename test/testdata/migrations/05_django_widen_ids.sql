-- +goose Up
SET CONSTRAINTS "shop_user_tags_tag_fk" IMMEDIATE; ALTER TABLE "shop_user_tags" DROP CONSTRAINT "shop_user_tags_tag_fk";
ALTER TABLE "shop_tag" ALTER COLUMN "id" TYPE bigint USING "id"::bigint;
ALTER SEQUENCE IF EXISTS "shop_tag_id_seq" AS bigint;
ALTER TABLE "shop_user_tags" ALTER COLUMN "tag_id" TYPE bigint USING "tag_id"::bigint;
ALTER TABLE "shop_user_tags" ADD CONSTRAINT "shop_user_tags_tag_fk" FOREIGN KEY ("tag_id") REFERENCES "shop_tag" ("id") DEFERRABLE INITIALLY DEFERRED;
ALTER TABLE "orders" ALTER COLUMN "id" TYPE bigint USING "id"::bigint;
ALTER SEQUENCE IF EXISTS "orders_id_seq" AS bigint;
