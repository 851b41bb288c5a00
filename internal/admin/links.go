package admin

import "time"

// Calls that watch and steer links.
const (
	Wait   Endpoint[WaitRequest, None]           = "wait"
	Pause  Endpoint[PauseRequest, PauseResponse] = "pause"
	Resume Endpoint[PauseRequest, PauseResponse] = "resume"
)

// WaitRequest waits until everything committed so far is applied everywhere.
type WaitRequest struct {
	Timeout time.Duration `json:"timeout_ns"`
}

// PauseRequest names links into the called node.
type PauseRequest struct {
	// From is a peer's name, or empty for all peers.
	From string `json:"from,omitempty"`
}

// PauseResponse names the links that a pause or a resume covered.
type PauseResponse struct {
	Node string   `json:"node"`
	From []string `json:"from"`
}
