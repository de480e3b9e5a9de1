package input

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

const invalidRune rune = -1

// wideEncoding is UTF-16 or UTF-32. The decoders of x/text would put U+FFFD in place of
// damage, and a log must not change what it is given without saying so.
type wideEncoding struct {
	name  Encoding
	width int
	order interface {
		binary.ByteOrder
		binary.AppendByteOrder
	}
}

// UTF-32LE is first, because its mark starts with that of UTF-16LE.
var wideEncodings = []wideEncoding{
	{UTF32LE, 4, binary.LittleEndian},
	{UTF32BE, 4, binary.BigEndian},
	{UTF16LE, 2, binary.LittleEndian},
	{UTF16BE, 2, binary.BigEndian},
}

func byBOM(head []byte) (wideEncoding, bool) {
	for _, w := range wideEncodings {
		if bytes.HasPrefix(head, w.encode('\ufeff')) {
			return w, true
		}
	}
	return wideEncoding{}, false
}

func (w wideEncoding) String() string { return strings.ToUpper(string(w.name)) }

func (w wideEncoding) encode(unit uint16) []byte {
	if w.width == 4 {
		return w.order.AppendUint32(nil, uint32(unit))
	}
	return w.order.AppendUint16(nil, unit)
}

// decodeRune returns the first character of p, or size 0 if p ends before it does.
func (w wideEncoding) decodeRune(p []byte) (r rune, size int) {
	if len(p) < w.width {
		return 0, 0
	}
	if w.width == 4 {
		if r = rune(w.order.Uint32(p)); !utf8.ValidRune(r) {
			r = invalidRune
		}
		return r, 4
	}
	if r = rune(w.order.Uint16(p)); !utf16.IsSurrogate(r) {
		return r, 2
	}
	if len(p) < 4 {
		return 0, 0
	}
	if r = utf16.DecodeRune(r, rune(w.order.Uint16(p[2:]))); r == unicode.ReplacementChar {
		return invalidRune, 2
	}
	return r, 4
}

// wideReader turns a wide encoding into UTF-8, and fails where it is damaged.
type wideReader struct {
	r        io.Reader
	encoding wideEncoding
	in       []byte // the start of a character, then room to read into
	out      bytes.Buffer
	err      error
}

func newWideReader(r io.Reader, w wideEncoding) *wideReader {
	return &wideReader{r: r, encoding: w, in: make([]byte, 0, chunkSize)}
}

func (w *wideReader) Read(p []byte) (int, error) {
	for w.out.Len() == 0 {
		if w.err != nil {
			return 0, w.err
		}
		w.err = w.convert()
	}
	return w.out.Read(p)
}

func (w *wideReader) convert() error {
	n, err := w.r.Read(w.in[len(w.in):cap(w.in)])
	rest := w.in[:len(w.in)+n]
	for {
		r, size := w.encoding.decodeRune(rest)
		if r == invalidRune || size == 0 && len(rest) > 0 && errors.Is(err, io.EOF) {
			return fmt.Errorf("it is not valid %s; repair the file, or pass --encoding bytes if it is not text", w.encoding)
		}
		if size == 0 {
			w.in = append(w.in[:0], rest...)
			return err
		}
		w.out.WriteRune(r)
		rest = rest[size:]
	}
}
