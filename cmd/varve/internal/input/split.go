package input

import (
	"bytes"
	"errors"
	"io"
)

const (
	utf8BOM   = "\xef\xbb\xbf"
	chunkSize = 256 << 10
)

var errTooLong = errors.New("line too long")

// splitter cuts a stream into lines. It reads only when it holds no whole line, so a
// line is never kept waiting for the next.
type splitter struct {
	r     io.Reader
	limit int
	// onBareCR, if set, allows a text that has no LF to be split at CR, and is called if it is.
	onBareCR func()
	// number is that of the line last returned, or of the line that an error cut short.
	number int64

	buf        []byte
	start, end int // buf[start:end] is read and not yet returned
	searched   int // buf[start:searched] holds no LF
	err        error
	bareCR     bool
	skipping   bool // the rest of a line that was reported as too long is still to come
}

func newSplitter(r io.Reader, limit int) *splitter {
	return &splitter{r: r, limit: limit, buf: make([]byte, chunkSize)}
}

// next returns a line without its ending, valid until the next call. After errTooLong
// it can go on with the following line.
func (s *splitter) next() ([]byte, error) {
	for {
		if i := bytes.IndexByte(s.buf[s.searched:s.end], '\n'); i >= 0 {
			line := s.buf[s.start : s.searched+i]
			s.searched += i + 1
			s.start = s.searched
			if s.skipping {
				s.skipping = false
				continue
			}
			return s.finish(bytes.TrimSuffix(line, []byte("\r")))
		}
		if s.searched = s.end; s.skipping {
			s.start = s.end
		}
		rest := s.buf[s.start:s.end]
		overlong, last := len(rest) > s.longest(), errors.Is(s.err, io.EOF) && len(rest) > 0
		switch {
		case (overlong || last) && s.adoptBareCR(rest):
		case overlong || last:
			s.start, s.skipping = s.end, true
			return s.finish(rest)
		case s.err != nil:
			if !s.skipping && s.number+int64(len(rest)) > 0 {
				s.number++
			}
			return nil, s.err
		default:
			s.fill()
		}
	}
}

// longest is the most bytes before an LF that can still be a line within the limit.
func (s *splitter) longest() int { return len(utf8BOM) + s.limit + len("\r") }

func (s *splitter) finish(line []byte) ([]byte, error) {
	if s.number++; s.number == 1 {
		line = bytes.TrimPrefix(line, []byte(utf8BOM))
	}
	if len(line) > s.limit {
		return nil, errTooLong
	}
	return line, nil
}

func (s *splitter) fill() {
	if s.start > 0 {
		s.end = copy(s.buf, s.buf[s.start:s.end])
		s.start, s.searched = 0, s.end
	}
	if s.end == len(s.buf) {
		s.buf = append(s.buf, make([]byte, min(len(s.buf), s.longest()+1-len(s.buf)))...)
	}
	var n int
	n, s.err = s.r.Read(s.buf[s.end:])
	if s.bareCR {
		replaceCR(s.buf[s.end : s.end+n])
	}
	s.end += n
}

// adoptBareCR looks at a first line that no LF will end. Elsewhere a lone CR is data, as
// in the progress bars that logs often hold.
func (s *splitter) adoptBareCR(first []byte) bool {
	if s.onBareCR == nil || s.number > 0 || bytes.Count(first, []byte("\r")) < 2 {
		return false
	}
	for _, b := range first {
		if b < ' ' && !isTextControl(rune(b)) {
			return false
		}
	}
	s.onBareCR()
	replaceCR(first)
	s.bareCR, s.searched = true, s.start
	return true
}

func replaceCR(p []byte) {
	for i, b := range p {
		if b == '\r' {
			p[i] = '\n'
		}
	}
}
