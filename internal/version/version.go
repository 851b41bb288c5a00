// Package version says which build is running.
package version

import "runtime/debug"

// release is set by the linker in a release build.
var release string

// String returns the release, else what Go recorded of the checkout, else "dev".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
