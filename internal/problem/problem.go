// Package problem is the form in which an error meets a user: what is wrong,
// why it matters and what mends it.
package problem

import "errors"

// Problem is an error that a user can act on. Why and Fix may be empty.
type Problem struct { //nolint:errname // also a warning, and part of the admin protocol
	What string `json:"what"`
	Why  string `json:"why,omitempty"`
	Fix  string `json:"fix,omitempty"`
}

func (p *Problem) Error() string {
	text := p.What
	if p.Why != "" {
		text += "\n  " + p.Why
	}
	if p.Fix != "" {
		text += "\n  fix: " + p.Fix
	}
	return text
}

// From returns the Problem inside err, or one that holds just its text.
func From(err error) *Problem {
	var p *Problem
	if errors.As(err, &p) {
		return p
	}
	return &Problem{What: err.Error()}
}
