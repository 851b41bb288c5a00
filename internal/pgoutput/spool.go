package pgoutput

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"pgmm/internal/ident"
)

const (
	blockBytes = 256 << 10
	// stretchBlocks bounds a stretch's unread part, at 4 GB.
	stretchBlocks = 16 << 10
	// diskShare leaves most of the free space to the raft log, and to a database on the same disk.
	diskShare = 4
)

// spool holds fetched messages on disk, so that the server can go on to the
// next stretch, and holds no snapshot while they are applied. One goroutine
// adds stretches, at most one ahead of that which another replays.
type spool struct {
	dir       string
	stretches chan *stretch
	taken     chan struct{}
}

// stretch is a file of blocks of messages, each behind its length. It can be read while it is written.
type stretch struct {
	file *os.File
	// blocks has the size of each that was written.
	blocks  chan int
	block   []byte
	written func()
	// room is what it may still write.
	room int64
	// end is set before blocks is closed, if the stretch is complete.
	end ident.LSN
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

// begin needs room. The stretch calls written after each block.
func (s *spool) begin(written func()) (*stretch, error) {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(s.dir, &disk); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(s.dir, "backlog")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil { // so that it goes with the process
		return nil, errors.Join(err, file.Close())
	}
	next := &stretch{file: file, blocks: make(chan int, stretchBlocks), written: written, block: make([]byte, 0, 2*blockBytes)}
	next.room = int64(disk.Bavail) * int64(disk.Bsize) / diskShare //nolint:gosec,unconvert // the types differ among systems
	s.stretches <- next
	return next, nil
}

func (s *spool) end() { close(s.stretches) }

func (s *stretch) add(ctx context.Context, message []byte) error {
	s.block = append(binary.BigEndian.AppendUint32(s.block, uint32(len(message))), message...) //nolint:gosec // at most 1 GB
	if len(s.block) < blockBytes {
		return nil
	}
	return s.flush(ctx)
}

func (s *stretch) flush(ctx context.Context) error {
	if s.room -= int64(len(s.block)); s.room < 0 {
		return errors.New("the data folder's disk is too full to hold it")
	}
	if _, err := s.file.Write(s.block); err != nil {
		return err
	}
	select {
	case s.blocks <- len(s.block):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	s.block = s.block[:0]
	s.written()
	return nil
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
		_ = next.file.Close() // nothing in it is needed again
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
	var block []byte
	var offset int64
	for size := range s.blocks {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		block = slices.Grow(block[:0], size)[:size]
		if _, err := s.file.ReadAt(block, offset); err != nil {
			return err
		}
		offset += int64(size)
		for c := (cursor{rest: block}); len(c.rest) > 0; {
			next := c.take(int(c.uint32()))
			if c.failed {
				return errMalformed
			}
			if err := message(next); err != nil {
				return err
			}
		}
	}
	return nil
}

// discard frees what was not replayed, after end.
func (s *spool) discard() {
	for next := range s.stretches {
		_ = next.file.Close()
	}
}
