// Package admin is the protocol that mmctl speaks to a node, and nodes to each
// other: JSON over HTTP, on connections that the caller has authenticated.
//
// A call is POST /v1/NAME with the request as its body. The answer is a series
// of frames, one per line: any number of events, then one result or one list of
// problems. An answer that ends before that last frame has an unknown outcome.
//
// A capability declares its endpoints, with their wire types, in a file of its own.
package admin

import (
	"encoding/json"
	"strconv"

	"pgmm/internal/problem"
)

// Version changes when a node and its caller could misread each other. A new
// endpoint or an optional field does not change it.
const Version = 1

// MaxRequestBytes bounds a request; the largest is a file of DDL.
const MaxRequestBytes = 32 << 20

// maxFrameBytes bounds what a caller holds of one frame.
const maxFrameBytes = 1 << 30

var pathPrefix = "/v" + strconv.Itoa(Version) + "/"

// None is a request or a response that carries nothing.
type None struct{}

// Endpoint is a call with one answer. Its value is its name on the wire.
type Endpoint[Request, Response any] string

// Stream is a call that reports events until it ends. Its value is its name on the wire.
type Stream[Request, Event any] string

// frame has exactly one field set.
type frame struct {
	Event    json.RawMessage   `json:"event,omitempty"`
	Result   json.RawMessage   `json:"result,omitempty"`
	Problems []problem.Problem `json:"problems,omitempty"`
}
