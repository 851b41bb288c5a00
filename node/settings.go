package node

import (
	"context"
	"fmt"
	"strings"

	"pgmm/internal/problem"
)

var captureTriggers = []string{"mm_ddl_author", "mm_ddl_author_end", "mm_ddl_begin", "mm_ddl_drop", "mm_ddl_end", "mm_ddl_rewrite"}

// reportSettings finds what can be changed under a running node, and defeats it without an error.
func (m *member) reportSettings(ctx context.Context, r *report) error {
	var triggersOff, dropped bool
	var disabled []string
	var standbys string
	if err := m.db.QueryRow(ctx, `
		SELECT EXISTS (SELECT FROM pg_settings WHERE name = 'event_triggers' AND setting = 'off' AND source IN ('configuration file', 'command line'))
		    OR EXISTS (SELECT FROM pg_db_role_setting, unnest(setconfig) setting WHERE setting ~* '^event_triggers=(of|f|n|0)'
		               AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))),
		       NOT $1::name[] <@ ARRAY(SELECT evtname FROM pg_event_trigger), current_setting('synchronous_standby_names'),
		       ARRAY(SELECT format('ALTER EVENT TRIGGER %I ENABLE ALWAYS;', evtname) FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid
		             WHERE evtenabled <> 'A' AND pronamespace = 'mm_private'::regnamespace ORDER BY evtname)`,
		captureTriggers).Scan(&triggersOff, &dropped, &standbys, &disabled); err != nil {
		return err
	}
	const uncaptured = "DDL that runs there can stay on that node, unnoticed"
	if triggersOff {
		r.Problems = append(r.Problems, problem.Problem{
			What: "event_triggers is off for its server, its database or a role", Why: uncaptured, Fix: "turn that setting on again, and run `mmctl verify`"})
	}
	if dropped {
		r.Problems = append(r.Problems, problem.Problem{
			What: "an event trigger of pgmm was dropped from its database, as by pg_restore --clean", Why: uncaptured, Fix: replaceNode(m.cfg.Name)})
	}
	if len(disabled) > 0 {
		r.Problems = append(r.Problems, problem.Problem{
			What: "an event trigger of pgmm is disabled in its database", Why: uncaptured, Fix: strings.Join(disabled, " ") + " then run `mmctl verify`"})
	}
	if strings.Contains(standbys, "*") {
		r.Warnings = append(r.Warnings, problem.Problem{
			What: fmt.Sprintf("its server takes pgmm's links for synchronous standbys, as synchronous_standby_names is %q", standbys),
			Why:  "a link then confirms commits that no standby has, and commits can hang on a conflict or a paused link",
			Fix:  "list the standbys by name",
		})
	}
	return nil
}
