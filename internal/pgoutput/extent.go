package pgoutput

import (
	"time"

	"pgmm/internal/ident"
)

// A stretch ends at the first commit after so many messages. The first is short,
// to be applied soon, and the next ones grow, to make up for reading again.
const (
	leastMessages = 16 << 10
	mostMessages  = 4 << 20
	growth        = 3
	// shrinkage follows a fetch that failed, perhaps for its size.
	shrinkage = 8
	// Reading rereadBytes of WAL again takes about as long as fetching a message.
	rereadBytes = 2 << 10
)

// A stretch should stay well within its allowance.
const (
	aimedBytes = 512 << 20
	aimedTime  = 8 * time.Second
)

// A first stretch of probeBytes of WAL that yields under thinBytes has likely ended inside a large transaction.
const (
	probeBytes = 8 << 20
	thinBytes  = 128 << 10
)

// A transaction that is still open after hugeBytes of WAL may well outlast a stretch.
const hugeBytes = mostStretch / 2

// whereabouts are the positions of the slot's copy, the end of the WAL, and how many transactions have ever written.
type whereabouts struct {
	restart, fetched, flushed ident.LSN
	transactions              uint64
	// pending is how many of those the copy may have yet to pass.
	pending uint64
	// spilled is how many bytes of transactions the server has set aside on disk for the copy.
	spilled int64
	// longWriter means that a transaction has been writing for a while, and may be the large one.
	longWriter bool
}

// insideHuge tells a huge transaction from WAL with nothing in it, after a stretch that yielded little.
// The restart point alone would tell only a stretch later, as it trails by nearly one either way.
func (at whereabouts) insideHuge(before whereabouts) bool {
	return at.spilled > before.spilled || at.fetched-at.restart >= mostStretch
}

func (at whereabouts) busySince(before whereabouts) bool {
	written := at.flushed - before.flushed
	return written >= leastBacklog && uint64(written) <= busyBytes*(at.transactions-before.transactions)
}

// extent is where a stretch ends, and how many messages it has. Asked for, they are limits.
type extent struct {
	end, bytes ident.LSN
	messages   int64
	took       time.Duration
	// large asks for small pieces, as the stretch is likely to be mostly a large transaction.
	large bool
	// unfinished counts the messages in the pieces of each transaction without an end, and
	// pieceFrom is where the last piece began.
	unfinished map[uint32]int64
	piece      uint32
	pieceFrom  int64
}

func (got *extent) count(message []byte) {
	got.messages, got.bytes = got.messages+1, got.bytes+ident.LSN(len(message))
	switch c := (cursor{rest: message}); c.uint8() {
	case tagPieceStart:
		got.piece, got.pieceFrom = c.uint32(), got.messages
	case tagPieceStop:
		if got.unfinished == nil {
			got.unfinished = map[uint32]int64{}
		}
		got.unfinished[got.piece] += got.messages - got.pieceFrom + 1
	case tagCommitted:
		delete(got.unfinished, c.uint32())
	case tagAborted:
		if xid := c.uint32(); c.uint32() == xid {
			delete(got.unfinished, xid)
		}
	}
}

// endsAmongPieces means that most of a stretch short of its goal is of no use.
func (got *extent) endsAmongPieces(goal ident.LSN) bool {
	var wasted int64
	for _, messages := range got.unfinished {
		wasted += messages
	}
	return got.end < goal && wasted > got.messages/2
}

func (got *extent) sparseFrom(start ident.LSN) bool { return got.bytes < (got.end-start)/sparseRatio }

// farther returns the end to which a stretch inside a large transaction is worth fetching again, or 0.
// Nothing is applied during that fetch, so a long one must not be mostly of small transactions.
// Nor should it end inside the large one, which the server would then spill whole.
func (at whereabouts) farther(got extent, goal ident.LSN) ident.LSN {
	left, short, pieces := goal-at.fetched, got.end-at.fetched < hugeBytes, got.endsAmongPieces(goal)
	switch {
	case pieces && left <= mostAtOnce:
		return goal
	case pieces && short:
		return at.fetched + mostStretch
	case short || got.end >= goal || left > mostOfFew || !at.hasFewUpTo(goal) || at.longWriter:
		return 0
	case pieces || got.sparseFrom(at.fetched):
		return goal
	}
	return 0
}

// hasFewUpTo reports whether the WAL up to a goal is of few transactions for its size.
func (at whereabouts) hasFewUpTo(goal ident.LSN) bool {
	return uint64(goal-at.fetched) > busyBytes*at.pending
}

// aroundLarge changes the limits of the stretch after last, in a backlog of few
// transactions. Ending it right behind a large one would have all that read again, for the little that is left.
func (at whereabouts) aroundLarge(limit, last extent, goal ident.LSN) extent {
	switch {
	case !at.hasFewUpTo(goal):
	case last.end == 0 && limit.end < goal: // enough to show a huge one, for which it would be fetched again
		limit.end, limit.large = at.fetched+hugeBytes, true
	case last.end == 0:
		limit.end = min(goal, at.fetched+probeBytes)
	case last.bytes < thinBytes && limit.end >= goal:
		limit.messages = mostMessages
	}
	return limit
}

// allowance is how many bytes of temporary files a fetch may take on the server, and how long that may be silent.
func (at whereabouts) allowance(end ident.LSN) (bytes uint64, silence time.Duration) {
	bytes = uint64(max(end, at.fetched+mostAtOnce) - at.fetched)
	return bytes, time.Duration(float64(SilenceLimit) * float64(bytes) / mostAtOnce)
}

// next takes the messages of this backlog so far, and how many fit in a stretch, or 0 if that is unknown.
func (at whereabouts) next(goal ident.LSN, soFar, fit int64) extent {
	messages := max(growth*soFar, leastMessages)
	if fit > 0 {
		messages = min(messages, fit)
	}
	reread := int64((at.fetched - at.restart) / rereadBytes) //nolint:gosec // under mostReread
	return extent{end: min(at.fetched+mostStretch, goal), messages: min(max(messages, reread), mostMessages)}
}

// fit returns how many messages like those fetched make a stretch, or 0 if there were none.
func (got *extent) fit() int64 {
	if got.messages == 0 {
		return 0
	}
	full := max(float64(got.bytes)/aimedBytes, float64(got.took)/float64(aimedTime))
	return int64(min(float64(got.messages)/full+1, mostMessages))
}
