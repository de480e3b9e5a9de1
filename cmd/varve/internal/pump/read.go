package pump

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/varve/varve/client"
	"github.com/varve/varve/internal/nap"
)

// Reader is the part of a [client.Reader] that Print needs.
type Reader interface {
	Next(ctx context.Context) (client.StoredMessage, error)
	Buffered() int
}

// AwaitReader is NewReader, except that it gives a missing topic some time to appear
// (for ever, if patience is 0), and calls waiting once if it has to.
func AwaitReader(ctx context.Context, c *client.Client, topic string, cfg client.ReaderConfig, patience time.Duration, waiting func()) (*client.Reader, error) {
	began := time.Now()
	for first := true; ; first = false {
		reader, err := c.NewReader(ctx, topic, cfg)
		if !errors.Is(err, client.ErrNotFound) || patience > 0 && time.Since(began) >= patience {
			return reader, err
		}
		if first {
			waiting()
		}
		if cfg.From.String() == client.Latest().String() {
			cfg.From = client.Earliest() // all that the topic will hold is new
		}
		if err := nap.For(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// Print writes up to count messages to w, each on a line. Whenever it waits or
// returns, all that it has read is written. It ends quietly when w's reader leaves.
func Print(ctx context.Context, w io.Writer, r Reader, count int64, asJSON bool) error {
	out := bufio.NewWriterSize(w, 256<<10)
	write := lineWriter(out, asJSON)
	var (
		m                 client.StoredMessage
		readErr, writeErr error
	)
	for ; count > 0 && writeErr == nil; count-- {
		if m, readErr = r.Next(ctx); readErr != nil {
			break
		}
		if writeErr = write(&m, nil); writeErr == nil && r.Buffered() == 0 {
			writeErr = out.Flush()
		}
	}
	if writeErr == nil {
		writeErr = out.Flush()
	}
	switch {
	case writeErr != nil && !errors.Is(writeErr, syscall.EPIPE):
		return fmt.Errorf("cannot write the output: %w", writeErr)
	case errors.Is(readErr, io.EOF):
		return nil
	}
	return readErr
}

type jsonMessage struct {
	ID           string            `json:"id"`
	Key          string            `json:"key"`
	Time         time.Time         `json:"time"`
	EventTime    time.Time         `json:"event_time,omitzero"`
	Origin       string            `json:"origin,omitempty"`
	Properties   map[string]string `json:"properties"`
	Value        *string           `json:"value,omitempty"`
	ValueBase64  []byte            `json:"value_base64,omitempty"`
	Redeliveries *int              `json:"redeliveries,omitempty"`
}

// buffer is a writer whose error, if it has one, stays for the next write.
type buffer interface {
	io.Writer
	io.ByteWriter
}

// lineWriter returns a function that writes a message's line. Only a consumer knows of redeliveries.
func lineWriter(w buffer, asJSON bool) func(m *client.StoredMessage, redeliveries *int) error {
	if !asJSON {
		return func(m *client.StoredMessage, _ *int) error {
			_, _ = w.Write(m.Value)
			return w.WriteByte('\n')
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	none := map[string]string{}
	return func(m *client.StoredMessage, redeliveries *int) error {
		line := jsonMessage{ID: m.ID.String(), Key: m.Key, Time: m.Time.UTC(), EventTime: m.EventTime.UTC(), Origin: m.Origin, Properties: none, Redeliveries: redeliveries}
		if m.Properties != nil {
			line.Properties = m.Properties
		}
		if utf8.Valid(m.Value) {
			line.Value = new(string(m.Value))
		} else {
			line.ValueBase64 = m.Value
		}
		return encoder.Encode(&line)
	}
}

// OnHangUp calls gone when the reader of a pipe closes it, which a writer with nothing
// to write would otherwise never learn. It does nothing unless w is a pipe.
func OnHangUp(w io.Writer, gone func()) {
	f, ok := w.(*os.File)
	if !ok {
		return
	}
	if info, err := f.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return
	}
	fds := []unix.PollFd{{Fd: int32(f.Fd()), Events: unix.POLLHUP}}
	go func() {
		_, err := unix.Poll(fds, -1)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(fds, -1)
		}
		if fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
			gone()
		}
	}()
}
