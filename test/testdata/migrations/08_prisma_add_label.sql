-- +goose Up
ALTER TYPE "Status" ADD VALUE 'SENT';
