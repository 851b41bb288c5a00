package problem

import (
	"errors"
	"strings"
)

// Join makes one error of several problems, or nil of none.
func Join(problems []Problem) error {
	errs := make([]error, len(problems))
	for i := range problems {
		errs[i] = &problems[i]
	}
	return errors.Join(errs...)
}

// All returns every problem inside err. Text that wraps them, such as
// "cannot join: ", goes before each one's What.
func All(err error) []Problem {
	if err == nil {
		return nil
	}
	var found *Problem
	if !errors.As(err, &found) {
		return []Problem{{What: err.Error()}}
	}
	if found == err { //nolint:errorlint // asks whether err is the problem itself
		return []Problem{*found}
	}
	var all []Problem
	if several, ok := err.(interface{ Unwrap() []error }); ok {
		for _, inner := range several.Unwrap() {
			all = append(all, All(inner)...)
		}
		return all
	}
	inner := errors.Unwrap(err)
	if inner == nil {
		return []Problem{*found}
	}
	all = All(inner)
	if prefix, _, ok := strings.Cut(err.Error(), inner.Error()); ok {
		for i := range all {
			all[i].What = prefix + all[i].What
		}
	}
	return all
}
