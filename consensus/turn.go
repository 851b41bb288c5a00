package consensus

import (
	"fmt"

	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

// DDL is the order of DDL transactions. One node at a time has the turn; every
// fence belongs to a turn as well.
type DDL struct {
	// Epoch numbers the last DDL transaction known to have committed.
	Epoch uint64 `json:"epoch"`
	// Turns counts the turns granted, and so is the id of the last.
	Turns uint64 `json:"turns"`
	Turn  *Turn  `json:"turn,omitempty"`
	// Tail is the epochs that only their author is sure to have: the next author
	// has to apply them first.
	Tail Epochs `json:"tail,omitzero"`
	// Lost are tails whose author is gone. What no survivor had of them never arrives.
	Lost []Epochs `json:"lost,omitempty"`

	// passed is set by the commands that leave State.Revision as it is.
	passed bool
}

// Turn is the right to commit the next epoch.
type Turn struct {
	ID   uint64       `json:"id"`
	Node ident.NodeID `json:"node"`
	// Xid is the transaction on that node, or 0 if mmnode itself has the turn.
	Xid uint64 `json:"xid,omitempty"`
	// Token tells the mmnode that asked from one that has started since.
	Token   string `json:"token,omitempty"`
	Purpose string `json:"purpose"`
}

// Epochs is a run of epochs by one author, First to Last inclusive.
type Epochs struct {
	Author ident.NodeID `json:"author"`
	First  uint64       `json:"first"`
	Last   uint64       `json:"last"`
}

// Ended reports whether a turn was granted and is over.
func (d DDL) Ended(turn uint64) bool {
	return turn <= d.Turns && (d.Turn == nil || d.Turn.ID != turn)
}

// SkipLost returns the epoch that a node stands at which has applied reached.
func (d DDL) SkipLost(reached uint64) uint64 {
	for _, lost := range d.Lost {
		if reached+1 >= lost.First && reached < lost.Last {
			reached = lost.Last
		}
	}
	return reached
}

func (d *DDL) commit(author ident.NodeID) {
	d.Epoch++
	if d.Tail.Author != author {
		d.Tail = Epochs{Author: author, First: d.Epoch}
	}
	d.Tail.Last = d.Epoch
}

// TurnOpen reports whether a node that has applied the epoch reached may take the turn.
// A table task keeps out transactions, and not the fences that it raises itself.
func (s *State) TurnOpen(turn Turn, reached uint64) bool {
	return s.DDL.Turn == nil && s.DDL.Epoch == reached && s.Unsettled() == nil && (s.TableTask == nil || turn.Xid == 0)
}

// DDLOrphaned reports whether BuryDDL has something to do.
func (s *State) DDLOrphaned() bool {
	return s.DDL.Turn != nil && s.gone(s.DDL.Turn.Node) || s.gone(s.DDL.Tail.Author)
}

func (s *State) gone(id ident.NodeID) bool {
	m := s.member(id)
	return m != nil && m.Gone()
}

// turnTaken is why a change of membership has to wait, or nil.
func (s *State) turnTaken() *problem.Problem {
	if s.DDL.Turn == nil {
		return nil
	}
	return &problem.Problem{
		What: fmt.Sprintf("node %q is in the middle of %s", s.member(s.DDL.Turn.Node).Name, s.DDL.Turn.Purpose),
		Fix:  "try again when that has ended",
	}
}

func init() {
	register(TakeTurn{})
	register(EndTurn{})
	register(BuryDDL{})
}

// TakeTurn returns the id of the turn, or 0 if it is not open. Turn.ID is ignored.
type TakeTurn struct {
	Turn Turn `json:"turn"`
	// Reached is the last epoch that the node has applied.
	Reached uint64 `json:"reached"`
}

func (TakeTurn) kind() string { return "take turn" }

func (c TakeTurn) apply(s *State) (uint64, error) {
	s.DDL.passed = true
	if m := s.member(c.Turn.Node); m == nil || m.State != Active {
		return 0, &problem.Problem{What: "this node is not an active member of its cluster"}
	}
	if !s.TurnOpen(c.Turn, c.Reached) {
		return 0, nil
	}
	s.DDL.Turns++
	c.Turn.ID = s.DDL.Turns
	s.DDL.Turn = &c.Turn
	return c.Turn.ID, nil
}

// EndTurn gives a turn back. Naming one that is over is no error.
type EndTurn struct {
	ID uint64 `json:"id"`
	// Committed says that the next epoch is durable on the turn's node.
	Committed bool `json:"committed"`
}

func (EndTurn) kind() string { return "end turn" }

func (c EndTurn) apply(s *State) (None, error) {
	s.DDL.passed = true
	if turn := s.DDL.Turn; turn != nil && turn.ID == c.ID {
		if c.Committed {
			s.DDL.commit(turn.Node)
		}
		s.DDL.Turn = nil
	}
	return None{}, nil
}

// BuryDDL frees the turn of a member that is gone, and gives up on its epochs.
type BuryDDL struct{}

func (BuryDDL) kind() string { return "bury ddl" }

func (BuryDDL) apply(s *State) (None, error) {
	d := &s.DDL
	buryTail := func() {
		if s.gone(d.Tail.Author) {
			d.Lost, d.Tail = append(d.Lost, d.Tail), Epochs{}
		}
	}
	buryTail()
	if d.Turn != nil && s.gone(d.Turn.Node) {
		// Its transaction may have committed and reached the survivors.
		if d.Turn.Xid != 0 {
			d.commit(d.Turn.Node)
		}
		d.Turn = nil
		buryTail()
	}
	return None{}, nil
}
