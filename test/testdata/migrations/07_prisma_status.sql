-- +goose Up
CREATE TYPE "Status" AS ENUM ('OPEN', 'PAID', 'LOST');
ALTER TABLE "orders" ADD COLUMN     "status" "Status" NOT NULL DEFAULT 'OPEN',
ADD COLUMN     "publicId" UUID NOT NULL DEFAULT gen_random_uuid();
CREATE UNIQUE INDEX "orders_publicId_key" ON "orders"("publicId");
