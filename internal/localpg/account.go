package localpg

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// account is who runs the server, which refuses to be root. With no credential
// that is the current user.
type account struct{ credential *syscall.Credential }

func serverAccount() (account, error) {
	if os.Geteuid() != 0 {
		return account{}, nil
	}
	for _, name := range []string{"postgres", "nobody", "daemon"} {
		found, err := user.Lookup(name)
		if err != nil {
			continue
		}
		uid, uidErr := strconv.ParseUint(found.Uid, 10, 32)
		gid, gidErr := strconv.ParseUint(found.Gid, 10, 32)
		if uidErr == nil && gidErr == nil {
			return account{&syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, nil
		}
	}
	return account{}, errors.New("PostgreSQL does not run as root, and there is no user postgres, nobody or daemon to run it as")
}

// command prepares a program, without the PG* variables meant for the user's own servers.
func (a account) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/"
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: a.credential}
	return cmd
}

func (a account) run(ctx context.Context, program string, args ...string) error {
	out, err := a.command(ctx, program, args...).CombinedOutput()
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w\n%s", program, err, out)
	if a.credential != nil && strings.Contains(strings.ToLower(err.Error()), "permission denied") {
		return fmt.Errorf("%w  PostgreSQL does not run as root, so its programs and data must be in folders that other users can enter", err)
	}
	return err
}

// take makes a tree the account's own.
func (a account) take(root string) error {
	if a.credential == nil {
		return nil
	}
	var paths []string
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	})
	// Folders go last: the account could swap what is in one that it owns.
	for _, path := range slices.Backward(paths) {
		err = errors.Join(err, os.Lchown(path, int(a.credential.Uid), int(a.credential.Gid)))
	}
	return err
}
