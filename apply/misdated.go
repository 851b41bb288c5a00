package apply

// Once xids have wrapped around, the xmin of an old, frozen row can name a recent
// transaction, whose stamp the row then seems to have. SQL cannot tell it from a
// row that this transaction wrote again unchanged. But the first change to reach
// an old row was made to just that row. So a change that loses to the very row
// that its author saw is noted in mm.misdated, and the nodes compare that row later.
//
// Under a deferrable key, a row that takes the place of its equal gets a version
// that no peer hears of (see conflict.Net). So where a change loses to a row of this
// node's own, that row is noted too, with this node as the author.
//
// The writes on either side of DDL are netted apart, unlike on their author. So a key
// that loses the row which the same transaction gave it is noted with that author.
//
// A trigger may skip an update that changes no value. The row then keeps its old
// version, and is noted without an author.

import (
	"context"
	"fmt"
	"slices"

	"pgmm/conflict"
	"pgmm/internal/catalog"
	"pgmm/internal/change"
	"pgmm/internal/ident"
)

func (tx *Tx) xidsHaveWrapped() bool { return tx.own>>32 > 0 }

func (tx *Tx) mayBeUnheardOf(t *table, row *stored) bool {
	return t.KeyDeferrable && row.version.Node == tx.self
}

func (tx *Tx) nettedApart(t *table) bool { return t.KeyDeferrable && tx.afterDDL }

// doubtWinners notes the keys whose stored row may have won here alone, or have hidden another.
func (tx *Tx) doubtWinners(ctx context.Context, t *table, keys []*keyed) error {
	if !tx.xidsHaveWrapped() && !t.KeyDeferrable {
		return nil
	}
	doubted := map[ident.NodeID][]change.Row{}
	for _, k := range keys {
		if k.found == nil {
			continue
		}
		if at := slices.IndexFunc(k.steps, func(s conflict.Step) bool {
			return s.Source != conflict.Buried && s.Version.Node != tx.self && !s.Beats(k.found.version) && t.sameButCounters(s.Old, k.found.row)
		}); at >= 0 && tx.xidsHaveWrapped() {
			author := k.steps[at].Version.Node
			doubted[author] = append(doubted[author], k.found.row)
		} else if tx.mayBeUnheardOf(t, k.found) && k.first().Source != conflict.Copied && !k.last().Beats(k.found.version) {
			doubted[tx.self] = append(doubted[tx.self], k.found.row)
		} else if tx.nettedApart(t) && k.outcome.Row == nil && k.found.version == k.last().Version {
			doubted[tx.author] = append(doubted[tx.author], k.found.row)
		}
	}
	for author, rows := range doubted {
		if err := tx.noteMisdated(ctx, t, rows, &author); err != nil {
			return err
		}
	}
	return nil
}

// doubtSkipped notes the updated keys whose row lacks only its new version. Deleting and
// inserting it would give it that, but a local writer who waits for the row would then miss it.
func (tx *Tx) doubtSkipped(ctx context.Context, t *table, updated []*keyed) error {
	if t.Direct {
		return nil
	}
	redundant := slices.DeleteFunc(slices.Clone(updated), func(k *keyed) bool { return !slices.EqualFunc(k.found.row, k.outcome.Row, change.SameValue) })
	if len(redundant) == 0 {
		return nil
	}
	p := tx.newParams(len(redundant))
	place := p.column(func(i int) []byte { return redundant[i].found.place })
	sql := fmt.Sprintf("SELECT s.i::pg_catalog.text FROM ONLY %s t, %s WHERE t.ctid = %s::pg_catalog.tid", t.Name.SQL(), p.source(), place)
	var skipped []change.Row
	if err := tx.run(ctx, t.Table, statement{sql, 1}, p, func(values [][]byte) error {
		i, err := rowNumber(values[0], p)
		skipped = append(skipped, redundant[i].found.row)
		return err
	}); err != nil {
		return err
	}
	return tx.noteMisdated(ctx, t, skipped, nil)
}

func (t *table) sameButCounters(a, b change.Row) bool {
	for c := range a {
		if !t.Columns[c].Counter && !change.SameValue(a[c], b[c]) {
			return false
		}
	}
	return a != nil
}

// doubtSurvivors notes the rows that outlive a truncation, which does not say what its author saw.
func (tx *Tx) doubtSurvivors(ctx context.Context, t *table, step conflict.Step, rows []*stored) error {
	var survivors []change.Row
	for _, s := range rows {
		if !step.Beats(s.version) && (tx.xidsHaveWrapped() || tx.mayBeUnheardOf(t, s)) {
			survivors = append(survivors, s.row)
		}
	}
	if !tx.xidsHaveWrapped() {
		return tx.noteMisdated(ctx, t, survivors, &tx.self)
	}
	if t.KeyKind == catalog.NoKey {
		return tx.doubt(ctx, t, mapped(survivors, func(row change.Row) *pile { return &pile{literal: string(row.AppendLiteral(nil, t.Key))} }))
	}
	return tx.noteMisdated(ctx, t, survivors, &step.Version.Node)
}

func (tx *Tx) noteMisdated(ctx context.Context, t *table, rows []change.Row, author *ident.NodeID) error {
	if len(rows) == 0 {
		return nil
	}
	_, err := tx.conn.Exec(ctx, `INSERT INTO mm.misdated (rel, key, author) SELECT $1, unnest($2::text[]), $3`,
		t.OID, mapped(rows, func(row change.Row) string { return string(row.AppendLiteral(nil, t.Key)) }), author)
	return err
}
