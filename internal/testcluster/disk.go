package testcluster

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"pgmm/internal/testpg"
)

// Disk is a file system of the test's own, in memory, that can be filled.
type Disk struct{ Dir string }

// NewDisk mounts a disk until the cluster ends. That needs Linux and root.
func (c *Cluster) NewDisk() (*Disk, error) {
	dir, err := os.MkdirTemp(c.Dir, "disk-")
	if err != nil {
		return nil, err
	}
	if err := mount(dir); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	d := &Disk{Dir: dir}
	c.disks = append(c.disks, d)
	return d, nil
}

// Fill leaves no free block, and returns what makes room again.
func (d *Disk) Fill(t testing.TB) (free func()) {
	t.Helper()
	testpg.Must(t, shrink(d.Dir))
	ballast, err := os.Create(filepath.Join(d.Dir, "ballast"))
	testpg.Must(t, err)
	defer ballast.Close()
	for block := make([]byte, 4096); err == nil; {
		_, err = ballast.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling a disk: %v", err)
	}
	return func() { testpg.Must(t, errors.Join(grow(d.Dir), os.Remove(ballast.Name()))) }
}

// remove unmounts the disk, and with keep leaves a copy of its files.
func (d *Disk) remove(keep bool) error {
	if !keep {
		return unmount(d.Dir)
	}
	return errors.Join(os.CopyFS(d.Dir+"-kept", os.DirFS(d.Dir)), unmount(d.Dir))
}
