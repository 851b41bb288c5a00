// Package durable changes files so that a crash leaves the old or the new, whole.
package durable

import (
	"errors"
	"os"
	"path/filepath"
)

// WriteFile replaces the file's contents. Only its owner can read it.
func WriteFile(path string, data []byte) error {
	draft := filepath.Clean(path) + ".new"
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return Rename(draft, path)
}

// Rename renames a file or folder within one folder.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(to))
}

// SyncDir makes the folder's list of names durable.
func SyncDir(path string) error {
	dir, err := os.Open(filepath.Clean(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
