package localpg

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// passwordFile, in the data folder, holds the superuser's password.
const passwordFile = "pgmm_password"

// md5 because SCRAM costs milliseconds of CPU for each connection.
var initdbFlags = []string{"--username=" + Superuser, "--auth=md5", "--encoding=UTF8", "--locale=C", "--no-sync"}

var templateLock sync.Mutex

// createData fills a new data folder. Copying a cached one takes a tenth of initdb's time.
func (s *Server) createData(ctx context.Context) error {
	template, err := s.template(ctx)
	if err != nil {
		// The cache is only a short cut; a fault of initdb's shows again here.
		return s.initdb(ctx, s.DataDir())
	}
	if err := os.Mkdir(s.DataDir(), 0o700); err != nil {
		return err
	}
	if err := os.CopyFS(s.DataDir(), os.DirFS(template)); err != nil {
		return err
	}
	if err := newSystemIdentifier(s.DataDir()); err != nil {
		return err
	}
	if err := s.account.take(s.DataDir()); err != nil {
		return err
	}
	return s.account.run(ctx, s.Program("pg_resetwal"), "--force", s.DataDir())
}

// newSystemIdentifier keeps copies from looking like clones of one server. The
// identifier opens pg_control; pg_resetwal then mends the checksum and the WAL.
func newSystemIdentifier(dataDir string) error {
	file := filepath.Join(dataDir, "global", "pg_control")
	control, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	_, _ = rand.Read(control[:8]) // never fails
	random := uint64(binary.NativeEndian.Uint32(control))
	binary.NativeEndian.PutUint64(control, uint64(time.Now().Unix())<<32|random)
	return os.WriteFile(file, control, 0o600)
}

func (s *Server) template(ctx context.Context) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "pgmm", "initdb")
	key := sha256.Sum256(fmt.Append(nil, s.Bin, s.build, initdbFlags))
	template := filepath.Join(cache, fmt.Sprintf("%d-%x", s.Major, key[:6]))

	templateLock.Lock()
	defer templateLock.Unlock()
	if exists(template) {
		return template, nil
	}
	if err := os.MkdirAll(cache, 0o700); err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(cache, "draft-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	// The server's account may be unable to reach the cache.
	fresh := filepath.Join(s.Dir, "template")
	defer os.RemoveAll(fresh)
	if err := s.initdb(ctx, fresh); err != nil {
		return "", err
	}
	segments, _ := filepath.Glob(filepath.Join(fresh, "pg_wal", "0*"))
	for _, segment := range segments {
		if err := os.Truncate(segment, 0); err != nil {
			return "", err
		}
	}
	if err := os.CopyFS(draft, os.DirFS(fresh)); err != nil {
		return "", err
	}
	// Another process may have been first, and its template is as good.
	if err := os.Rename(draft, template); err != nil && !exists(template) {
		return "", err
	}
	return template, nil
}

func (s *Server) initdb(ctx context.Context, dataDir string) error {
	password := filepath.Join(s.Dir, passwordFile)
	if err := os.WriteFile(password, []byte(rand.Text()), 0o600); err != nil {
		return err
	}
	if err := os.Mkdir(dataDir, 0o700); err != nil {
		return err
	}
	for _, path := range []string{password, dataDir} {
		if err := s.account.take(path); err != nil {
			return err
		}
	}
	args := append([]string{"--pgdata=" + dataDir, "--pwfile=" + password}, initdbFlags...)
	if err := s.account.run(ctx, s.Program("initdb"), args...); err != nil {
		_ = os.RemoveAll(dataDir) // so that the next try starts afresh
		return err
	}
	return os.Rename(password, filepath.Join(dataDir, passwordFile))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
