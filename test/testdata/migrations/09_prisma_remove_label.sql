-- +goose NO TRANSACTION
-- +goose Up
-- +goose StatementBegin
BEGIN;
CREATE TYPE "Status_new" AS ENUM ('OPEN', 'PAID', 'SENT');
ALTER TABLE "orders" ALTER COLUMN "status" DROP DEFAULT;
ALTER TABLE "orders" ALTER COLUMN "status" TYPE "Status_new" USING ("status"::text::"Status_new");
ALTER TYPE "Status" RENAME TO "Status_old";
ALTER TYPE "Status_new" RENAME TO "Status";
DROP TYPE "Status_old";
ALTER TABLE "orders" ALTER COLUMN "status" SET DEFAULT 'OPEN';
COMMIT;
-- +goose StatementEnd
