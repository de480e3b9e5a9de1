package pump

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/cmd/varve/internal/input"
)

var errLost = errors.New("lost")

// racingProducer takes numbers, and acknowledges the odd and the even ones independently.
type racingProducer struct {
	partitions [2]chan func()
	running    sync.WaitGroup
	lose       int64
}

func newRacingProducer(lose int64) *racingProducer {
	p := &racingProducer{lose: lose}
	for i := range p.partitions {
		p.partitions[i] = make(chan func(), 2*idWindow)
		p.running.Go(func() {
			for acknowledge := range p.partitions[i] {
				acknowledge()
			}
		})
	}
	return p
}

func (p *racingProducer) SendAsync(_ context.Context, m client.Message, done func(client.MessageID, error)) error {
	n, err := strconv.ParseInt(string(m.Value), 10, 64)
	p.partitions[n%2] <- func() {
		if n == p.lose {
			done(client.MessageID{}, errLost)
		} else {
			done(client.MessageID{Partition: int(n % 2), Ledger: 7, Entry: n}, nil)
		}
	}
	return err
}

func (p *racingProducer) Close(context.Context) error {
	close(p.partitions[0])
	close(p.partitions[1])
	if p.running.Wait(); p.lose >= 0 {
		return errLost
	}
	return nil
}

func numbers(n int) (text, ids string) {
	var in, out strings.Builder
	for i := range n {
		fmt.Fprintln(&in, i)
		fmt.Fprintln(&out, client.MessageID{Partition: i % 2, Ledger: 7, Entry: int64(i)})
	}
	return in.String(), out.String()
}

func job(stdin io.Reader, ids io.Writer) Job {
	return Job{Paths: []string{input.Stdin}, Scanner: &input.Scanner{Limit: 100, Stdin: stdin}, IDs: ids}
}

func TestIDsComeInInputOrder(t *testing.T) {
	text, want := numbers(3 * idWindow)
	var ids bytes.Buffer
	totals, err := Produce(t.Context(), newRacingProducer(-1), job(strings.NewReader(text), &ids))
	require.NoError(t, err)
	require.Equal(t, Totals{Stored: 3 * idWindow}, totals)
	require.True(t, want == ids.String(), "the ids differ")
}

func TestALostMessageEndsTheIDsAndTheWaitForInput(t *testing.T) {
	text, _ := numbers(10)
	_, want := numbers(5)
	silent, w := io.Pipe()
	defer w.Close()
	var ids bytes.Buffer
	totals, err := Produce(t.Context(), newRacingProducer(5), job(io.MultiReader(strings.NewReader(text), silent), &ids))
	require.ErrorIs(t, err, errLost)
	require.EqualValues(t, 9, totals.Stored)
	require.Equal(t, want, ids.String())
}

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) { return 0, w.err }

func TestUnreadIDsDoNotStopProducingButUnwritableOnesDo(t *testing.T) {
	text, _ := numbers(2 * idWindow)
	totals, err := Produce(t.Context(), newRacingProducer(-1), job(strings.NewReader(text), failingWriter{syscall.EPIPE}))
	require.NoError(t, err)
	require.EqualValues(t, 2*idWindow, totals.Stored)
	_, err = Produce(t.Context(), newRacingProducer(-1), job(strings.NewReader(text), failingWriter{syscall.ENOSPC}))
	require.ErrorIs(t, err, syscall.ENOSPC)
}

// listReader always claims to have more ready.
type listReader struct {
	messages []client.StoredMessage
	end      error
}

func (r *listReader) Buffered() int { return 1 }

func (r *listReader) Next(context.Context) (m client.StoredMessage, err error) {
	if len(r.messages) == 0 {
		return m, r.end
	}
	m, r.messages = r.messages[0], r.messages[1:]
	return m, nil
}

func TestPrint(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 6, time.FixedZone("", 3600))
	messages := []client.StoredMessage{
		{Time: at, Message: client.Message{Key: "k", Value: []byte("<a>"), Properties: map[string]string{"p": "q"}, EventTime: at}},
		{Time: at, Message: client.Message{Value: []byte{0xff}}},
		{Time: at},
	}
	var out bytes.Buffer
	require.ErrorIs(t, Print(t.Context(), &out, &listReader{messages, errLost}, 10, false), errLost)
	require.Equal(t, "<a>\n\xff\n\n", out.String(), "what was read before an error is written")

	out.Reset()
	require.NoError(t, Print(t.Context(), &out, &listReader{messages, io.EOF}, 10, true))
	const when = `"2026-01-02T02:04:05.000000006Z"`
	require.Equal(t, `{"id":"0:0:0:0","key":"k","time":`+when+`,"event_time":`+when+`,"properties":{"p":"q"},"value":"<a>"}
{"id":"0:0:0:0","key":"","time":`+when+`,"properties":{},"value_base64":"/w=="}
{"id":"0:0:0:0","key":"","time":`+when+`,"properties":{},"value":""}
`, out.String())

	require.NoError(t, Print(t.Context(), failingWriter{syscall.EPIPE}, &listReader{messages, io.EOF}, 10, false))
	require.ErrorIs(t, Print(t.Context(), failingWriter{syscall.ENOSPC}, &listReader{messages, io.EOF}, 10, false), syscall.ENOSPC)
}

func TestOnHangUp(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer w.Close()
	gone := make(chan struct{})
	OnHangUp(w, func() { close(gone) })
	require.NoError(t, r.Close())
	select {
	case <-gone:
	case <-time.After(10 * time.Second):
		t.Fatal("the closed pipe went unnoticed")
	}
}
