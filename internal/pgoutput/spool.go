package pgoutput

import (
	"context"
	"time"

	"pgmm/internal/ident"
)

const (
	// stretchBlocks bounds a stretch's unread part, at 4 GB.
	stretchBlocks = 16 << 10
	// heldBlocks of those may stay in memory.
	heldBlocks = 4
)

// spool holds fetched messages on disk, so that the server can go on to the
// next stretch, and holds no snapshot while they are applied. One goroutine
// adds stretches, at most one ahead of that which another replays.
type spool struct {
	dir       string
	stretches chan *stretch
	taken     chan struct{}
}

// stretch can be read while it is written.
type stretch struct {
	file   *scratch
	blocks chan block
	block  []byte
	// spare has memory for the next block, while few are held.
	spare chan []byte
	// Before waitUntil a block waits for that, rather than going to the file. waited adds up how long.
	waitUntil time.Time
	waited    time.Duration
	// written is called after each block.
	written func()
	// end is set before blocks is closed, if the stretch is complete.
	end ident.LSN
}

// block is held in memory, or else is the next so many bytes of the file.
type block struct {
	held []byte
	size int
}

func newSpool(dir string) *spool {
	return &spool{dir: dir, stretches: make(chan *stretch, 1), taken: make(chan struct{}, 1)}
}

// hasRoom waits a while for the last stretch to be taken.
func (s *spool) hasRoom(ctx context.Context, patience time.Duration) bool {
	for timeout := time.After(patience); len(s.stretches) > 0; {
		select {
		case <-s.taken:
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// begin waits for room.
func (s *spool) begin(ctx context.Context) (*stretch, error) {
	file, err := newScratch(s.dir)
	if err != nil {
		return nil, err
	}
	next := &stretch{file: file, blocks: make(chan block, stretchBlocks), spare: make(chan []byte, heldBlocks)}
	for range heldBlocks {
		next.spare <- nil
	}
	select {
	case s.stretches <- next:
		return next, nil
	case <-ctx.Done():
		file.close()
		return nil, context.Cause(ctx)
	}
}

func (s *spool) end() { close(s.stretches) }

func (s *stretch) add(ctx context.Context, message []byte) error {
	if s.block == nil {
		s.block = make([]byte, 0, blockBytes+blockBytes/8)
	}
	if s.block = appendMessage(s.block, message); len(s.block) < blockBytes {
		return nil
	}
	return s.flush(ctx)
}

func (s *stretch) flush(ctx context.Context) error {
	next := block{size: len(s.block)}
	if spare, ok := s.takeSpare(ctx); ok {
		next.held, s.block = s.block, spare
	} else if err := s.file.write(s.block); err != nil {
		return err
	}
	select {
	case s.blocks <- next:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	s.block = s.block[:0]
	s.written()
	return nil
}

// takeSpare holds no block that a long message has made large.
func (s *stretch) takeSpare(ctx context.Context) (_ []byte, ok bool) {
	if len(s.block) == 0 || len(s.block) > 2*blockBytes {
		return nil, false
	}
	if len(s.spare) > 0 {
		return <-s.spare, true
	}
	began := time.Now()
	if !began.Before(s.waitUntil) {
		return nil, false
	}
	defer func() { s.waited += time.Since(began) }()
	select {
	case spare := <-s.spare:
		return spare, true
	case <-time.After(s.waitUntil.Sub(began)):
	case <-ctx.Done():
	}
	return nil, false
}

func (s *stretch) finish(ctx context.Context, end ident.LSN) error {
	err := s.flush(ctx)
	if err == nil {
		s.end = end
	}
	return err
}

func (s *stretch) close() { close(s.blocks) }

// replay passes on each message, valid only during the call, and the end of each complete stretch.
func (s *spool) replay(ctx context.Context, message func([]byte) error, end func(ident.LSN) error) error {
	for next := range s.stretches {
		signal(s.taken)
		err := next.replay(ctx, message)
		next.file.close()
		if err == nil && next.end != 0 {
			err = end(next.end)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *stretch) replay(ctx context.Context, message func([]byte) error) error {
	for next := range s.blocks {
		err := context.Cause(ctx)
		if err == nil && next.held == nil {
			err = s.file.replay(next.size, message)
		} else if err == nil {
			err = eachMessage(next.held, message)
			s.spare <- emptied(next.held)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// discard frees what was not replayed, after end.
func (s *spool) discard() {
	for next := range s.stretches {
		next.file.close()
	}
}
