package consensus

import (
	"fmt"
	"strings"
	"testing"
)

func TestMembersBeyondTheLimitAreRefused(t *testing.T) {
	s := oneMember()
	admit := func(name string) error {
		_, err := Admit{Member{Name: name, Address: name + ":1"}}.apply(s)
		return err
	}
	for i := range MaxMembers - 1 {
		must(0, admit(fmt.Sprint("n", i)))
	}
	if err := admit("extra"); err == nil || !strings.Contains(err.Error(), "32 members") {
		t.Errorf("got %v", err)
	}
}
