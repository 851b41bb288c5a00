//go:build !linux

package testcluster

import "errors"

func mount(string) error   { return errors.ErrUnsupported }
func unmount(string) error { return errors.ErrUnsupported }
func grow(string) error    { return errors.ErrUnsupported }
func shrink(string) error  { return errors.ErrUnsupported }
