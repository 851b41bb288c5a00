package terminal

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

// Interactive reports whether a person is at the other end of the file.
func Interactive(f *os.File) bool {
	return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

// Live is a block of lines that is drawn again in place. It needs an Interactive file.
type Live struct {
	file  *os.File
	lines int
}

// NewLive starts a block at the cursor.
func NewLive(f *os.File) *Live { return &Live{file: f} }

// Draw replaces the block with what render prints, cut to fit the window.
func (l *Live) Draw(render func(*Printer)) {
	var text, out strings.Builder
	render(NewPrinter(&text))
	_, height, err := term.GetSize(int(l.file.Fd()))
	if err != nil || height < 2 {
		height = 24
	}
	if l.lines > 0 {
		fmt.Fprintf(&out, "\x1b[%dF\x1b[J", l.lines)
	}
	out.WriteString("\x1b[?7l") // a line that wrapped would spoil the count
	l.lines = 0
	for line := range strings.Lines(text.String()) {
		if l.lines == height-1 {
			break
		}
		out.WriteString(line)
		l.lines++
	}
	out.WriteString("\x1b[?7h")
	_, _ = l.file.WriteString(out.String()) // the next drawing replaces a lost one
}

// Clear removes the block.
func (l *Live) Clear() { l.Draw(func(*Printer) {}) }
