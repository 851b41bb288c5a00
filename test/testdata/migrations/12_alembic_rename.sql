-- +goose Up
ALTER TABLE users RENAME handle TO nickname;
ALTER TABLE orders DROP CONSTRAINT fk_rails_dfb33b2de0;
ALTER TABLE products RENAME TO articles;
ALTER SEQUENCE products_id_seq RENAME TO articles_id_seq;
ALTER INDEX products_pkey RENAME TO articles_pkey;
ALTER TABLE orders RENAME product_id TO article_id;
ALTER TABLE orders ADD CONSTRAINT fk_orders_article FOREIGN KEY(article_id) REFERENCES articles (id) ON DELETE SET NULL;
