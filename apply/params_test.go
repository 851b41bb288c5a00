package apply

import "testing"

// In each batch another table has a long value.
func TestSpareParametersHoldLittleMoreThanABatchNeeds(t *testing.T) {
	const tables, long = 30, 1 << 20
	value := make([]byte, long)
	for batch := range tables {
		borrowed, held := make([]*params, tables), 0
		for table := range borrowed {
			borrowed[table] = borrowParams(0, 1)
			borrowed[table].column(func(int) []byte { return value[:1] })
		}
		borrowed[batch].column(func(int) []byte { return value })
		for table := range borrowed {
			p := borrowed[tables-1-table] // so that each gets the same one again
			held += cap(p.encoded)
			p.giveBack()
		}
		if held > 4*long {
			t.Fatalf("batch %d holds %d bytes", batch, held)
		}
	}
}
