//go:build ops

package ops

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"pgmm/internal/devcluster"
	"pgmm/internal/testcluster"
	"pgmm/internal/testpg"
)

const checkout = "../.."

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func wantVersion(t *testing.T, bin, version string) {
	t.Helper()
	for _, program := range []string{"mmnode", "mmctl"} {
		if got := run(t, bin, "./"+program, "--version"); !strings.HasPrefix(got, program+" "+version) {
			t.Errorf("--version prints %q, want %s", got, version)
		}
	}
}

func TestMakeInstallFromAFreshClone(t *testing.T) {
	clone, prefix := t.TempDir(), t.TempDir()
	source, err := filepath.Abs(checkout)
	testpg.Must(t, err)
	run(t, clone, "git", "clone", "--quiet", "file://"+source, ".")
	const tag = "v9.8.6"
	run(t, clone, "git", "tag", "--force", tag)
	run(t, clone, "make", "install", "PREFIX="+prefix)
	wantVersion(t, filepath.Join(prefix, "bin"), strings.TrimPrefix(tag, "v"))
}

func TestAClusterRunsFromThePackage(t *testing.T) {
	dist, root := t.TempDir(), t.TempDir()
	run(t, checkout, "make", "dist", "VERSION=v9.8.7", "DIST="+dist, "PLATFORMS=linux/"+runtime.GOARCH)
	run(t, dist, "sha256sum", "--check", "SHA256SUMS")
	tarball := "pgmm-9.8.7-linux-" + runtime.GOARCH
	run(t, dist, "tar", "-xzf", tarball+".tar.gz")
	wantVersion(t, filepath.Join(dist, tarball, "bin"), "9.8.7")

	testpg.Must(t, os.MkdirAll(filepath.Join(root, "var/lib/dpkg"), 0o755))
	dpkg := []string{"--root", root, "--log", os.DevNull, "--force-script-chrootless,not-root,depends,bad-path"}
	run(t, dist, "dpkg", append(dpkg, "--install", "pgmm_9.8.7_"+runtime.GOARCH+".deb")...)
	run(t, root, "bash", "-n", "usr/share/bash-completion/completions/mmctl")
	unit, err := os.ReadFile(filepath.Join(root, "lib/systemd/system/mmnode.service"))
	testpg.Must(t, err)
	testpg.Must(t, os.WriteFile(filepath.Join(dist, "mmnode.service"), []byte(strings.ReplaceAll(string(unit), "/usr/bin/", root+"/usr/bin/")), 0o644))
	if complaints := run(t, dist, "systemd-analyze", "verify", "./mmnode.service"); strings.Contains(complaints, "mmnode.service") {
		t.Error(complaints)
	}

	// With every example in it turned on, the config file must still load.
	config := filepath.Join(root, "etc/pgmm/mmnode.toml")
	text, err := os.ReadFile(config)
	testpg.Must(t, err)
	testpg.Must(t, os.WriteFile(config, []byte(strings.ReplaceAll(strings.ReplaceAll(string(text), "\n# ", "\n## "), "\n#", "\n")), 0o640))
	c := testcluster.New(t)
	c.Programs = devcluster.ProgramsIn(filepath.Join(root, "usr/bin"))
	for range 2 {
		n := c.AddDatabase(t, testcluster.NodeOptions{})
		n.Args = []string{"--config", config, "--advertise", n.Address, "--http", "127.0.0.1:0"}
		n.Env = []string{"MM_PEER_DSN=" + n.DSN.Reveal()}
		n.Start(t)
	}
	a, b := c.Nodes[0], c.Nodes[1]
	a.Exec(t, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
	a.Ctl(t, "init")
	b.Join(t, a)
	b.Exec(t, "INSERT INTO t VALUES (2)")
	c.Wait(t)
	c.WantRows(t, "SELECT id FROM t ORDER BY id", "1", "2")
	if version := b.Status(t).Nodes[0].Version; version != "9.8.7" {
		t.Errorf("the cluster runs version %s, not the package's", version)
	}

	run(t, dist, "dpkg", append(dpkg, "--purge", "pgmm")...)
	if _, err := os.Stat(c.MMNode); err == nil {
		t.Error("the purge left mmnode")
	}
}

func TestAlertRules(t *testing.T) {
	run(t, ".", "promtool", "test", "rules", "alerts_test.yml")
}
