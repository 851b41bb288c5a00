// Package localpg runs real PostgreSQL servers on loopback, for mmctl dev,
// the tests and the benchmark.
package localpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"pgmm/internal/ident"
	"pgmm/internal/pg"
	"pgmm/internal/proc"
)

// Superuser is the role that every server starts with.
const Superuser = "postgres"

const (
	startPatience = 2 * time.Minute
	stopPatience  = 20 * time.Second
)

// needed is what pgmm asks of a server, with room for several nodes on one.
var needed = pg.Settings{
	"listen_addresses":        "127.0.0.1",
	"unix_socket_directories": "",
	"wal_level":               "logical",
	"track_commit_timestamp":  "on",
	"max_replication_slots":   "100",
	"max_wal_senders":         "100",
	"max_connections":         "200",
	"log_line_prefix":         "%m [%p] %q%d %a: ",
}

// cheap trades safety from a power cut, not from kill -9, for time and memory.
var cheap = pg.Settings{
	"fsync":                      "off",
	"full_page_writes":           "off",
	"shared_buffers":             "32MB",
	"wal_init_zero":              "off",
	"jit":                        "off",
	"dynamic_shared_memory_type": "mmap", // in the data folder, so kill -9 leaks nothing
	"log_checkpoints":            "off",
}

// Options describe a server. The zero value is a throwaway one that suits pgmm.
type Options struct {
	Install  Install     // default: Find
	Dir      string      // holds data/ and postgres.log, and is used again; default: temporary
	DataDir  string      // in place of data/ in Dir
	Port     int         // default: a free one
	Settings pg.Settings // override ours; ALTER SYSTEM overrides these
	Env      []string    // added to the server's environment
	Durable  bool        // keep PostgreSQL's own fsync, memory and WAL defaults
}

// Server is one data folder and, while it runs, its processes. Start, Stop,
// Kill and Close must not be called at the same time.
type Server struct {
	Install
	Dir      string
	Port     int
	Password string

	options Options
	account account
	port    *proc.Port
	child   *proc.Child
}

// Start makes a server, unless its folder holds one, and returns once it takes connections.
func Start(ctx context.Context, options Options) (*Server, error) {
	s := &Server{Install: options.Install, options: options}
	if err := s.prepare(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.Start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) prepare(ctx context.Context) (err error) {
	if s.Bin == "" {
		if s.Install, err = Find(ctx); err != nil {
			return err
		}
	}
	if s.account, err = serverAccount(); err != nil {
		return err
	}
	if s.port, err = proc.ReservePort(s.options.Port); err != nil {
		return err
	}
	s.Port = s.port.Number
	if err := s.makeDir(); err != nil {
		return err
	}
	if !exists(s.DataDir()) {
		if err := s.createData(ctx); err != nil {
			return errors.Join(err, os.RemoveAll(s.DataDir()))
		}
	}
	password, err := os.ReadFile(filepath.Join(s.DataDir(), passwordFile))
	if err != nil {
		return fmt.Errorf("%s was not made by pgmm: %w", s.DataDir(), err)
	}
	s.Password = string(password)
	if err := os.WriteFile(s.passFile(), []byte("*:*:*:*:"+s.Password+"\n"), 0o600); err != nil {
		return err
	}
	return s.configure()
}

func (s *Server) makeDir() (err error) {
	if s.options.Dir == "" {
		s.Dir, err = os.MkdirTemp("", "pgmm-pg-")
	} else if s.Dir, err = filepath.Abs(s.options.Dir); err == nil {
		err = os.MkdirAll(s.Dir, 0o711)
	}
	if err != nil {
		return err
	}
	return os.Chmod(s.Dir, 0o711) // the server's account must be able to enter it
}

func (s *Server) configure() error {
	settings := maps.Clone(needed)
	settings["port"] = fmt.Sprint(s.Port)
	if s.Major >= 18 {
		settings["max_active_replication_origins"] = needed["max_replication_slots"]
	}
	if !s.options.Durable {
		maps.Copy(settings, cheap)
	}
	maps.Copy(settings, s.options.Settings)
	var text strings.Builder
	text.WriteString("# pgmm writes this file at each start. Use ALTER SYSTEM to change a setting.\n")
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s = %s\n", name, pg.Literal(settings[name]))
	}
	return os.WriteFile(filepath.Join(s.DataDir(), "postgresql.conf"), []byte(text.String()), 0o600)
}

// DataDir is the server's PGDATA.
func (s *Server) DataDir() string { return cmp.Or(s.options.DataDir, filepath.Join(s.Dir, "data")) }

// LogFile holds the server's log, across restarts.
func (s *Server) LogFile() string { return filepath.Join(s.Dir, "postgres.log") }

// DSN connects to a database as the superuser.
func (s *Server) DSN(database string) pg.DSN { return s.DSNAs(Superuser, database) }

// DSNAs connects as another role, which must have the server's Password.
func (s *Server) DSNAs(role, database string) pg.DSN {
	u := url.URL{Scheme: "postgres", User: url.UserPassword(role, s.Password), Host: s.port.Address(), Path: "/" + database, RawQuery: "sslmode=disable"}
	return pg.DSN(u.String())
}

// PrintableDSN is DSN with a file in place of the password, for screens and command lines.
func (s *Server) PrintableDSN(database string) string {
	u := url.URL{Scheme: "postgres", User: url.User(Superuser), Host: s.port.Address(), Path: "/" + database}
	u.RawQuery = "passfile=" + strings.NewReplacer("%2F", "/", "+", "%20").Replace(url.QueryEscape(s.passFile()))
	return u.String()
}

func (s *Server) passFile() string { return filepath.Join(s.Dir, "pgpass") }

// CreateDatabase makes an empty database, unless it exists.
func (s *Server) CreateDatabase(ctx context.Context, name string) error {
	conn, err := pg.Connect(ctx, s.DSN("postgres"), "setup", nil)
	if err != nil {
		return err
	}
	defer pg.Close(conn)
	const duplicateDatabase = "42P04"
	if _, err = conn.Exec(ctx, "CREATE DATABASE "+ident.Quote(name)+" TEMPLATE template0"); pg.Code(err) == duplicateDatabase {
		return nil
	}
	return err
}

// Maintain runs a program such as pg_resetwal on the data folder of a stopped server.
func (s *Server) Maintain(ctx context.Context, program string, args ...string) error {
	return s.account.run(ctx, filepath.Join(s.Bin, program), append(args, "--pgdata", s.DataDir())...)
}

// Process is the postmaster, or nil before the first start.
func (s *Server) Process() *proc.Child { return s.child }

// Start starts a stopped or killed server on the same port. A running one is left alone.
func (s *Server) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for !s.child.Running() {
		cmd := s.account.command(context.WithoutCancel(ctx), s.Program("postgres"), "-D", s.DataDir())
		cmd.Env = append(cmd.Env, s.options.Env...)
		child, err := proc.Start(cmd, s.LogFile(), syscall.SIGQUIT)
		if err != nil {
			return err
		}
		s.child = child
		err = s.awaitReady(ctx)
		// A killed server's backends hold its memory until they are gone.
		if err != nil && (ctx.Err() != nil || !strings.Contains(proc.Tail(s.LogFile(), 3), "is still in use")) {
			return fmt.Errorf("PostgreSQL did not start: %w\n%s", err, proc.Tail(s.LogFile(), 10))
		}
	}
	return nil
}

func (s *Server) awaitReady(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.child.Done():
			return errors.Join(errors.New("it ended"), s.child.Wait())
		case <-time.After(10 * time.Millisecond):
		}
		// What pg_ctl reads: the first line is the pid and the eighth the state.
		text, _ := os.ReadFile(filepath.Join(s.DataDir(), "postmaster.pid"))
		lines := strings.Split(string(text), "\n")
		if len(lines) >= 8 && lines[0] == fmt.Sprint(s.child.PID()) && strings.TrimSpace(lines[7]) == "ready" {
			return nil
		}
	}
}

// Stop is a fast, clean shutdown. One that hangs is made immediate, and is an error.
func (s *Server) Stop() error {
	if !s.child.Running() || s.child.End(syscall.SIGINT, stopPatience) {
		return nil
	}
	s.StopImmediately()
	return fmt.Errorf("PostgreSQL on port %d did not shut down in %s", s.Port, stopPatience)
}

// StopImmediately ends the server without a checkpoint, like pg_ctl -m immediate.
func (s *Server) StopImmediately() {
	if s.child.Running() && !s.child.End(syscall.SIGQUIT, stopPatience) {
		s.Kill()
	}
}

// Kill is kill -9 of the postmaster and of all its children.
func (s *Server) Kill() {
	if !s.child.Running() {
		return
	}
	s.child.Signal(syscall.SIGSTOP) // so that it neither forks nor reaps meanwhile
	for _, pid := range s.child.Children() {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
	}
	s.child.Kill()
}

// Restart stops the server cleanly, if it runs, and starts it.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Stop(); err != nil {
		return err
	}
	return s.Start(ctx)
}

// Close stops the server at once, and removes its folder if that is temporary.
func (s *Server) Close() error {
	s.StopImmediately()
	if s.port != nil {
		s.port.Release()
	}
	if s.options.Dir != "" || s.Dir == "" {
		return nil
	}
	return os.RemoveAll(s.Dir)
}
