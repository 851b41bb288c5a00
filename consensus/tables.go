package consensus

import (
	"fmt"
	"slices"

	"pgmm/internal/ident"
	"pgmm/internal/problem"
)

// TableStep is one step of a TableTask.
type TableStep string

// The steps, and who takes each.
const (
	Unpublish TableStep = "unpublish" // all: stop sending the table's changes
	Disown    TableStep = "disown"    // all: apply what was sent, then make it a plain table
	Adopt     TableStep = "adopt"     // all: make it replicate
	Gather    TableStep = "gather"    // the donor: merge every other node's rows into its own
	Spread    TableStep = "spread"    // the others: take the donor's rows
	Resync    TableStep = "resync"    // the target: take the donor's rows
)

// TableAction is what a user asked for.
type TableAction string

// The actions on a table.
const (
	ExcludeTable TableAction = "exclude"
	IncludeTable TableAction = "include"
	ResyncTable  TableAction = "resync"
)

var tableSteps = map[TableAction][]TableStep{
	ExcludeTable: {Unpublish, Disown},
	IncludeTable: {Adopt, Gather, Spread},
	ResyncTable:  {Resync},
}

// TableTask is work on one table that has to be finished whoever crashes, since
// until then the nodes may differ. A step starts when all have taken the one
// before. There is one task at a time, and DDL waits for it, so names hold still.
type TableTask struct {
	ID     uint64      `json:"id"`
	Action TableAction `json:"action"`
	// Tables are the one that was named, then its partitions as far as the node that was asked had them.
	Tables []ident.Table `json:"tables"`
	Donor  ident.NodeID  `json:"donor,omitempty"`
	Target ident.NodeID  `json:"target,omitempty"`

	Steps []TableStep    `json:"steps"`
	Done  []ident.NodeID `json:"done,omitempty"`
}

// Busy says that something has to wait for the task.
func (t *TableTask) Busy() *problem.Problem {
	return &problem.Problem{
		What: fmt.Sprintf("the %s of table %s is under way", t.Action, t.Tables[0]),
		Fix:  "let it end; `mmctl status` shows what it waits for",
	}
}

// Owing returns the members that have yet to take the task's present step.
func (s *State) Owing() []Member {
	t := s.TableTask
	if t == nil {
		return nil
	}
	return slices.DeleteFunc(s.DataNodes(), func(m Member) bool {
		switch step := t.Steps[0]; {
		case slices.Contains(t.Done, m.ID), m.Join != nil && !m.reached(Copied):
			return true // a joiner that is still copying takes the outcome from its donor
		case step == Gather:
			return m.ID != t.Donor
		case step == Spread:
			return m.ID == t.Donor
		case step == Resync:
			return m.ID != t.Target
		}
		return false
	})
}

// moveTableTask goes on to the first step that some member still owes.
func (s *State) moveTableTask() {
	t := s.TableTask
	if t == nil {
		return
	}
	if donor := s.member(t.Donor); donor != nil && donor.State == Removed {
		if t.Action == ResyncTable {
			s.TableTask, s.DroppedTableTask = nil, t.ID
			return
		}
		t.Donor, t.Steps, t.Done = s.Survivors()[0].ID, tableSteps[t.Action], nil
	}
	for s.TableTask != nil && len(s.Owing()) == 0 {
		if t.Steps, t.Done = t.Steps[1:], nil; len(t.Steps) == 0 {
			s.TableTask = nil
		}
	}
}

func init() {
	register(StartTableTask{})
	register(FinishTableStep{})
}

// StartTableTask returns the id of the task, which is that of the same one if it
// is under way, or 0 while there is a TableTaskDelay. Excluding a table ends
// other work on it.
type StartTableTask struct {
	Task TableTask `json:"task"`
}

func (StartTableTask) kind() string { return "start table task" }

func (c StartTableTask) apply(s *State) (uint64, error) {
	next, now := c.Task, s.TableTask
	if next.Steps = tableSteps[next.Action]; next.Steps == nil || len(next.Tables) == 0 {
		return 0, fmt.Errorf("%q is no action on a table", next.Action)
	}
	if now != nil && now.Action == next.Action && now.Tables[0] == next.Tables[0] && now.Target == next.Target {
		return now.ID, nil
	}
	if s.TableTaskDelay(next) != nil {
		return 0, nil
	}
	if now != nil {
		s.DroppedTableTask = now.ID
	}
	s.TableTasks++
	next.ID, s.TableTask = s.TableTasks, &next
	s.moveTableTask()
	return next.ID, nil
}

// TableTaskDelay returns why a task cannot start just now, if so.
func (s *State) TableTaskDelay(next TableTask) *problem.Problem {
	excludes := next.Action == ExcludeTable
	if now := s.TableTask; now != nil {
		if excludes && slices.Contains(next.Tables, now.Tables[0]) && now.Action != ExcludeTable {
			return nil
		}
		return now.Busy()
	}
	if excludes { // it may be what lets a join or a relay go on
		return s.turnTaken()
	}
	return s.JoinDelay()
}

// FinishTableStep says that a member has taken a step. One that is over is ignored.
type FinishTableStep struct {
	Task  uint64       `json:"task"`
	Step  TableStep    `json:"step"`
	Donor ident.NodeID `json:"donor,omitempty"`
	Node  ident.NodeID `json:"node"`
}

func (FinishTableStep) kind() string { return "finish table step" }

func (c FinishTableStep) apply(s *State) (None, error) {
	if t := s.TableTask; t != nil && t.ID == c.Task && t.Steps[0] == c.Step && t.Donor == c.Donor {
		t.Done = append(t.Done, c.Node)
		s.moveTableTask()
	}
	return None{}, nil
}
