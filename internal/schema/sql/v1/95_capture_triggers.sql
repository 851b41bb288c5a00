-- Last, so that they do not fire for the installation. Triggers fire in order of name.
CREATE EVENT TRIGGER mm_ddl_author ON ddl_command_start EXECUTE FUNCTION mm_private.note_author();
CREATE EVENT TRIGGER mm_ddl_begin ON ddl_command_start EXECUTE FUNCTION mm_private.ddl_start();
CREATE EVENT TRIGGER mm_ddl_rewrite ON table_rewrite EXECUTE FUNCTION mm_private.ddl_rewrite();
CREATE EVENT TRIGGER mm_ddl_drop ON sql_drop EXECUTE FUNCTION mm_private.ddl_drop();
CREATE EVENT TRIGGER mm_ddl_author_end ON ddl_command_end WHEN TAG IN ('CREATE INDEX', 'DROP INDEX') EXECUTE FUNCTION mm_private.note_author();
CREATE EVENT TRIGGER mm_ddl_end ON ddl_command_end EXECUTE FUNCTION mm_private.ddl_end();

ALTER EVENT TRIGGER mm_ddl_author ENABLE ALWAYS;
ALTER EVENT TRIGGER mm_ddl_begin ENABLE ALWAYS;
ALTER EVENT TRIGGER mm_ddl_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER mm_ddl_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER mm_ddl_author_end ENABLE ALWAYS;
ALTER EVENT TRIGGER mm_ddl_end ENABLE ALWAYS;
