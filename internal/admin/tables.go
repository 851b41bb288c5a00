package admin

// Calls about which tables replicate, and about copying one again.
const (
	TableList    Endpoint[None, []TableInfo]        = "table-list"
	TableExclude Stream[TableRequest, JoinProgress] = "table-exclude"
	TableInclude Stream[TableRequest, JoinProgress] = "table-include"
	Resync       Stream[TableRequest, JoinProgress] = "resync"
)

// TableRequest names a table as a user would in SQL.
type TableRequest struct {
	Table string `json:"table"`
	// From is the donor of a resync; by default the oldest other member.
	From string `json:"from,omitempty"`
}

// TableInfo is a table that holds rows, as the called node has it.
type TableInfo struct {
	Name string `json:"name"`
	// State is replicated, or why it is not: excluded, unlogged, extension or local.
	State      string   `json:"state"`
	Replicated bool     `json:"replicated"`
	Key        []string `json:"key"`
	Counters   []string `json:"counters"`
}
