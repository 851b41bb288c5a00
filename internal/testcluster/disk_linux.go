package testcluster

import (
	"fmt"
	"syscall"
)

// roomy costs nothing until it is used.
const roomy = "size=2g"

func mount(dir string) error { return syscall.Mount("pgmm-test", dir, "tmpfs", 0, roomy+",mode=711") }

func unmount(dir string) error { return syscall.Unmount(dir, syscall.MNT_DETACH) }

func grow(dir string) error { return syscall.Mount("", dir, "", syscall.MS_REMOUNT, roomy) }

// shrink leaves so little room that filling it takes no time.
func shrink(dir string) error {
	for spareBlocks := uint64(64); ; spareBlocks *= 2 {
		var fs syscall.Statfs_t
		if err := syscall.Statfs(dir, &fs); err != nil {
			return err
		}
		err := syscall.Mount("", dir, "", syscall.MS_REMOUNT, fmt.Sprint("nr_blocks=", fs.Blocks-fs.Bfree+spareBlocks))
		if err == nil || spareBlocks > fs.Blocks { // it is refused if more was written meanwhile
			return err
		}
	}
}
