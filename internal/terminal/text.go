// Package terminal shows text to a person. Whatever came from a user or a
// database is escaped here, so that it cannot steer the terminal.
package terminal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf8"

	"pgmm/internal/problem"
)

// Escape spells out control characters, line breaks included, and bytes that are not UTF-8.
func Escape(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if steers(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

func steers(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

var passwords = regexp.MustCompile(`(postgres(?:ql)?://[^:/@\s]*:)\S*(@)|((?i:password)\s*=\s*)(?:'(?:\\.|[^'\\])*'|[^\s&"]+)`)

// Redact hides passwords in text that may quote a DSN given in the wrong place.
func Redact(text string) string { return passwords.ReplaceAllString(text, "${1}${3}***${2}") }

// Printer writes escaped lines and keeps the first error for Err.
type Printer struct {
	w   io.Writer
	err error
}

// NewPrinter makes a printer.
func NewPrinter(w io.Writer) *Printer { return &Printer{w: w} }

// Err is the first error in writing.
func (p *Printer) Err() error { return p.err }

func (p *Printer) write(text string) {
	if p.err == nil {
		_, p.err = io.WriteString(p.w, text)
	}
}

// Linef prints one line.
func (p *Printer) Linef(format string, args ...any) {
	p.write(Escape(fmt.Sprintf(format, args...)) + "\n")
}

// Table prints rows in aligned columns. A heading is simply the first row.
func (p *Printer) Table(rows [][]string) {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Escape(cell)
		}
		_, _ = io.WriteString(columns, strings.Join(cells, "\t")+"\n") // a Builder does not fail
	}
	_ = columns.Flush()
	for line := range strings.Lines(text.String()) {
		p.write(strings.TrimRight(line, " \n") + "\n")
	}
}

// Problems prints each problem under a label such as "error" or "warning".
func (p *Printer) Problems(label string, problems ...problem.Problem) {
	for _, one := range problems {
		lead := label + ": "
		for line := range strings.SplitSeq(Redact(one.Error()), "\n") {
			if lead == "  " {
				line = strings.TrimLeft(line, " \t")
			}
			p.Linef("%s%s", lead, line)
			lead = "  "
		}
	}
}

// JSON prints a value, indented.
func (p *Printer) JSON(value any) { p.write(p.encode(value, "  ") + "\n") }

// JSONLine prints a value on one line, as part of a series.
func (p *Printer) JSONLine(value any) { p.write(p.encode(value, "") + "\n") }

// JSONArray prints an array that is too long to hold, an item on each line.
type JSONArray struct {
	p     *Printer
	begun bool
}

// JSONArray prints nothing until Add or End.
func (p *Printer) JSONArray() *JSONArray { return &JSONArray{p: p} }

// Add prints one item.
func (a *JSONArray) Add(item any) {
	lead := "[\n"
	if a.begun {
		lead = ",\n"
	}
	a.begun = true
	a.p.write(lead + a.p.encode(item, ""))
}

// End closes the array.
func (a *JSONArray) End() {
	if a.begun {
		a.p.write("\n]\n")
	} else {
		a.p.write("[]\n")
	}
}

func (p *Printer) encode(value any, indent string) string {
	var raw bytes.Buffer
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		p.err = err
		return ""
	}
	var out strings.Builder
	for _, r := range strings.TrimSuffix(raw.String(), "\n") {
		if r != '\n' && steers(r) { // those that JSON itself lets through
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
