//go:build !waypoints

package waypoint

// Reach marks a step. It does nothing in a build without the tag "waypoints".
func Reach(...string) {}
