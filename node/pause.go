package node

import (
	"context"
	"fmt"

	"pgmm/internal/admin"
	"pgmm/internal/ident"
)

// pauses says which links into this node an operator has stopped.
type pauses struct {
	// All covers every peer that From does not name, later ones too.
	All  bool                  `json:"all,omitempty"`
	From map[ident.NodeID]bool `json:"from,omitempty"`
}

func (p *pauses) covers(peer ident.NodeID) bool {
	if paused, named := p.From[peer]; named {
		return paused
	}
	return p.All
}

// set pauses or resumes one peer, or all if peer is 0.
func (p *pauses) set(peer ident.NodeID, paused bool) {
	if peer == 0 {
		*p = pauses{All: paused}
		return
	}
	if p.From == nil {
		p.From = map[ident.NodeID]bool{}
	}
	p.From[peer] = paused
}

func (m *member) pause(_ context.Context, request admin.PauseRequest) (admin.PauseResponse, error) {
	return m.setPaused(request.From, true)
}

func (m *member) resume(_ context.Context, request admin.PauseRequest) (admin.PauseResponse, error) {
	return m.setPaused(request.From, false)
}

func (m *member) setPaused(from string, paused bool) (admin.PauseResponse, error) {
	response := admin.PauseResponse{Node: m.cfg.Name, From: []string{}}
	state := m.group.State()
	var only ident.NodeID
	if from != "" {
		peer, err := named(state, from)
		if err != nil {
			return response, err
		}
		if peer.ID == m.id || peer.Witness {
			return response, fmt.Errorf("node %q has no link from %q", m.cfg.Name, from)
		}
		only = peer.ID
	}
	if err := m.folder.update(func(r *record) { r.Paused.set(only, paused) }); err != nil {
		return response, err
	}
	m.steerLinks(nil)
	for _, peer := range state.Peers(m.id) {
		if only == 0 || only == peer.ID {
			response.From = append(response.From, peer.Name)
		}
	}
	m.log.Info("links were steered by hand", "paused", paused, "from", response.From)
	return response, nil
}
