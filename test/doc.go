// Package test runs the real binaries on real PostgreSQL servers, as a user would.
package test
