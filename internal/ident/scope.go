package ident

import "fmt"

// Scope is how much of the schema the nodes of a cluster share. init chooses it.
type Scope string

// The scopes, each holding the one before.
const (
	// ScopeTables is table definitions, their keys and what those need.
	ScopeTables Scope = "tables"
	// ScopeDependents adds the tables' indexes, triggers, rules and policies.
	ScopeDependents Scope = "dependents"
	// ScopeDatabase is everything.
	ScopeDatabase Scope = "database"
)

// ParseScope reads a scope's name. No name means the default, ScopeDatabase.
func ParseScope(name string) (Scope, error) {
	switch scope := Scope(name); scope {
	case "":
		return ScopeDatabase, nil
	case ScopeTables, ScopeDependents, ScopeDatabase:
		return scope, nil
	}
	return "", fmt.Errorf("unknown scope %q: use tables, dependents or database", name)
}
