package input

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"unicode"
)

// Encoding says how the bytes of an input become lines.
type Encoding string

// The encodings.
const (
	// Auto unpacks gzip, decodes what has a UTF-16 or UTF-32 byte order mark, refuses what
	// only looks like one of those or is packed another way, and leaves all else untouched.
	Auto    Encoding = "auto"
	Bytes   Encoding = "bytes" // nothing is detected or converted
	UTF16LE Encoding = "utf-16le"
	UTF16BE Encoding = "utf-16be"
	UTF32LE Encoding = "utf-32le"
	UTF32BE Encoding = "utf-32be"
)

const (
	sampleSize = 4 << 10
	gzipMagic  = "\x1f\x8b\x08"
	orAsBytes  = "or --encoding bytes to store its bytes as they are"
)

var archives = []struct{ magic, name, tool string }{
	{"\x28\xb5\x2f\xfd", "zstd", "zstd -dc"},
	{"\xfd7zXZ\x00", "xz", "xz -dc"},
	{"\x04\x22\x4d\x18", "LZ4", "lz4 -dc"},
	{"PK\x03\x04", "zip", "unzip -p"},
	{gzipMagic, "gzip twice", "gzip -dc"},
}

// decode returns the text that r holds, with wide encodings turned into UTF-8.
func decode(r io.Reader, encoding Encoding, warn func(string)) (io.Reader, error) {
	if encoding == Bytes {
		return r, nil
	}
	s := takeSample(r)
	if bytes.HasPrefix(s.head, []byte(gzipMagic)) {
		unpacked, err := gzip.NewReader(bufio.NewReaderSize(s.reader(), chunkSize))
		if err != nil {
			return nil, gzipError(err)
		}
		warn("unpacking it, as it is gzip")
		s = takeSample(gzipReader{unpacked})
	}
	if s.err != nil && len(s.head) == 0 {
		return s.reader(), nil
	}
	for _, w := range wideEncodings {
		if w.name == encoding {
			return newWideReader(s.reader(), w), nil
		}
	}
	if err := refuseArchive(s.head); err != nil {
		return nil, err
	}
	return s.detectWide(warn)
}

func refuseArchive(head []byte) error {
	refuse := func(name, tool string) error {
		return fmt.Errorf("it is packed with %s; pipe it through %q, or pass --format raw to store it as one message", name, tool)
	}
	for _, a := range archives {
		if bytes.HasPrefix(head, []byte(a.magic)) {
			return refuse(a.name, a.tool)
		}
	}
	// The fourth byte is the block size.
	if len(head) >= 10 && string(head[:3]) == "BZh" && string(head[4:10]) == "1AY&SY" {
		return refuse("bzip2", "bzip2 -dc")
	}
	return nil
}

// sample is the start of a stream.
type sample struct {
	head []byte
	err  error // that ended the stream within the sample
	rest io.Reader
}

// takeSample reads no further than the first line, unless more is there for the taking.
func takeSample(r io.Reader) sample {
	s := sample{head: make([]byte, 0, sampleSize), rest: r}
	for s.err == nil && len(s.head) < sampleSize && !s.enough() {
		var n int
		n, s.err = r.Read(s.head[len(s.head):sampleSize])
		s.head = s.head[:len(s.head)+n]
	}
	return s
}

func (s sample) enough() bool {
	if w, ok := byBOM(s.head); ok {
		return w.survey(s.head).breaks > 0
	}
	return bytes.HasPrefix(s.head, []byte(gzipMagic)) || bytes.IndexByte(s.head, '\n') >= 0
}

// reader returns the whole stream again.
func (s sample) reader() io.Reader {
	if s.err != nil {
		return io.MultiReader(bytes.NewReader(s.head), failedReader{s.err})
	}
	return io.MultiReader(bytes.NewReader(s.head), s.rest)
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

func (s sample) detectWide(warn func(string)) (io.Reader, error) {
	if w, ok := byBOM(s.head); ok {
		// Binary lines can start with the bytes of a mark too. Their LFs give them away.
		found := w.survey(s.head)
		switch {
		case found.breaks > 0 || found.mostlyASCII() || bytes.IndexByte(s.head, '\n') < 0:
			warn(fmt.Sprintf("converting it to UTF-8, as it starts with the byte order mark of %s", w))
			return newWideReader(s.reader(), w), nil
		case found.other == 0 && s.head[len(s.head)-1] != '\n':
			return nil, fmt.Errorf("it may be %s; pass --encoding %s to decode it, %s", w, w.name, orAsBytes)
		}
		return s.reader(), nil
	}
	var best wideEncoding
	var bestASCII int
	for _, w := range wideEncodings {
		found := w.survey(s.head)
		text := found.other <= found.total/50 && (found.mostlyASCII() || found.breaks > 0 && found.total >= 4 && s.endsLike(w, found))
		if text && found.ascii > bestASCII {
			best, bestASCII = w, found.ascii
		}
	}
	if bestASCII > 0 {
		return nil, fmt.Errorf("it looks like %s without a byte order mark; pass --encoding %s to decode it, %s", best, best.name, orAsBytes)
	}
	return s.reader(), nil
}

// endsLike tells text in another script from lines of bytes in which a NUL happens to
// stand beside an LF: those end in a bare LF, or have more bare ones than wide ones.
func (s sample) endsLike(w wideEncoding, found survey) bool {
	if bytes.HasSuffix(s.head, w.encode('\n')) && len(s.head)%w.width == 0 {
		return true
	}
	return s.head[len(s.head)-1] != '\n' && (len(s.head) == sampleSize || 2*found.breaks > bytes.Count(s.head, []byte("\n")))
}

// survey counts the characters of a sample under one encoding.
type survey struct {
	total  int
	ascii  int // printable or space
	breaks int // LF or CR
	other  int // invalid, unassigned, or a control that text does not hold
}

func (s survey) mostlyASCII() bool { return s.ascii >= 3 && 2*s.ascii > s.total }

func (w wideEncoding) survey(head []byte) (s survey) {
	for {
		r, size := w.decodeRune(head)
		if size == 0 {
			return s
		}
		head = head[size:]
		s.total++
		switch {
		case r == '\n' || r == '\r':
			s.breaks++
			s.ascii++
		case ' ' <= r && r <= '~' || isTextControl(r):
			s.ascii++
		case r == invalidRune || !unicode.IsGraphic(r) && !unicode.Is(unicode.Cf, r):
			s.other++
		}
	}
}

func isTextControl(r rune) bool { return '\a' <= r && r <= '\r' || r == '\x1b' }

type gzipReader struct{ r *gzip.Reader }

func (g gzipReader) Read(p []byte) (int, error) {
	n, err := g.r.Read(p)
	return n, gzipError(err)
}

func gzipError(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("its gzip data is cut short; get a whole copy of the file")
	case errors.Is(err, gzip.ErrChecksum):
		return errors.New("its gzip checksum is wrong, so lines before this one may have been stored damaged; get a sound copy of the file")
	case errors.Is(err, gzip.ErrHeader) || errors.As(err, new(flate.CorruptInputError)):
		return fmt.Errorf("cannot unpack its gzip data: %w; pass --encoding bytes if it is not gzip", err)
	}
	return err // the end, an interrupt, or a fault of the file itself
}
