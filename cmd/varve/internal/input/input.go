// Package input turns files and pipes into messages as their bytes arrive, in memory
// that is bounded by the largest message allowed.
package input

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/varve/varve/cmd/varve/internal/units"
)

// Format says where one message ends and the next begins.
type Format string

// The formats.
const (
	Lines Format = "lines" // a message per line that is not empty
	JSONL Format = "jsonl" // a message per line that is not blank, which must be JSON
	Raw   Format = "raw"   // a message per file, untouched
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// A Scanner hands each message of its inputs to Emit, in order.
type Scanner struct {
	Format   Format
	Encoding Encoding // ignored for Raw
	Key      string   // of every message, unless KeyField is set
	KeyField string   // the top-level JSON field that holds each message's key
	// Limit is the most bytes of a message's key and value together.
	Limit        int
	SkipOversize bool

	Stdin io.Reader
	// Emit may not keep value. Its error ends the scan, and is returned as it is.
	Emit func(key string, value []byte) error
	// Warn is told of each skipped message, and of each conversion that was not asked for.
	Warn func(text string)

	// Skipped counts the oversized messages left out so far.
	Skipped int64

	name    string // of the current input
	lastKey string
}

// Scan reads one file, or Stdin. It stops at the first fault with an error that names the
// place; every message before that place has been emitted. If ctx ends, Scan emits the
// whole lines that it has already taken from the input, and returns the cause.
func (s *Scanner) Scan(ctx context.Context, path string) error {
	r := s.Stdin
	if s.name = "stdin"; path != Stdin {
		s.name = path
		// Opening a named pipe waits for its writer.
		f, err := interruptibly(ctx, func() (*os.File, error) { return os.Open(path) })
		if err != nil {
			return s.fault(0, err)
		}
		defer f.Close()
		r = f
	}
	r = contextReader{ctx, r}
	if s.Format == Raw {
		return s.scanWhole(r)
	}
	return s.scanLines(r)
}

func (s *Scanner) scanWhole(r io.Reader) error {
	value, err := io.ReadAll(io.LimitReader(r, int64(s.Limit)+1))
	switch {
	case err != nil:
		return s.fault(0, err)
	case len(value) > s.Limit:
		return s.oversize(0)
	}
	return s.message(0, value)
}

func (s *Scanner) scanLines(r io.Reader) error {
	warn := func(text string) { s.Warn(s.name + ": " + text) }
	r, err := decode(r, s.Encoding, warn)
	if err != nil {
		return s.fault(0, err)
	}
	lines := newSplitter(r, s.Limit)
	if s.Encoding != Bytes {
		lines.onBareCR = func() { warn("it has no LF, so each CR is taken to end a line") }
	}
	for {
		line, err := lines.next()
		switch {
		case err == nil:
			if len(line) > 0 && (s.Format != JSONL || len(bytes.Trim(line, jsonSpace)) > 0) {
				err = s.message(lines.number, line)
			}
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, errTooLong):
			err = s.oversize(lines.number)
		default:
			err = s.fault(lines.number, err)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Scanner) message(line int64, value []byte) error {
	if s.Format == JSONL || s.KeyField != "" {
		if err := checkJSON(value); err != nil {
			return s.fault(line, err)
		}
	}
	key := s.Key
	if s.KeyField != "" {
		field, err := keyOf(value, s.KeyField)
		if err != nil {
			return s.fault(line, err)
		}
		if string(field) != s.lastKey {
			s.lastKey = string(field)
		}
		key = s.lastKey
	}
	if len(key)+len(value) > s.Limit {
		return s.oversize(line)
	}
	return s.Emit(key, value)
}

func (s *Scanner) oversize(line int64) error {
	what := "larger than the message size limit of " + units.FormatSize(int64(s.Limit))
	if s.Limit%1024 != 0 && s.Limit%1000 != 0 {
		what += " bytes"
	}
	if !s.SkipOversize {
		return s.fault(line, fmt.Errorf("%s; split it, pass --on-oversize skip, or raise the broker's --max-message-size", what))
	}
	s.Skipped++
	s.Warn(s.fault(line, fmt.Errorf("skipped, as it is %s", what)).Error())
	return nil
}

// fault puts the place before an error. Line 0 is the input as a whole.
func (s *Scanner) fault(line int64, err error) error {
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot %s it: %w", path.Op, path.Err)
	}
	if line == 0 {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return fmt.Errorf("%s, line %d: %w", s.name, line, err)
}

// contextReader gives up on a Read when ctx ends. That Read may still write to its buffer,
// so after an error the caller must leave alone the part that it passed.
type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	n, err := interruptibly(c.ctx, func() (int, error) { return c.r.Read(p) })
	if err != nil && c.ctx.Err() != nil {
		// Ctrl-C also ends the pipe's writer, perhaps in mid-line: that is no clean end.
		err = context.Cause(c.ctx)
	}
	return n, err
}

// interruptibly runs a call that takes no context, and abandons it when ctx ends.
func interruptibly[T any](ctx context.Context, call func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var none T
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	done := make(chan result, 1)
	go func() {
		value, err := call()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}
