// Package waypoint names the steps of joins, leaves and DDL, so that a test can hold
// mmnode at one and strike exactly there. Only the tests' builds have the code for that.
package waypoint

// Variable names the Unix socket that is told of each step.
const Variable = "PGMM_WAYPOINTS"
