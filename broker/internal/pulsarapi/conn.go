package pulsarapi

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/pool"
	"github.com/varve/varve/internal/pulsar"
)

const (
	// backlogBytes is how much of a connection's frames may wait to be carried out. One larger frame may, alone.
	backlogBytes = 4 << 20
	// What a frame counts for besides its size: a Send, and any other, which may also take a goroutine.
	sendOverhead, commandOverhead = 512, 4 << 10
	// largeAnswer is added for a request whose answer can fill a frame, so that few of those wait for the socket.
	largeAnswer = backlogBytes / 4
	// commandGrowth is how many times its size a command can take once it is decoded.
	commandGrowth = 64

	readBuffer = 16 << 10
	// windDown is how long the commands that a client sent before it hung up have to be carried out.
	windDown = 5 * time.Second
)

// conn is one client's connection. One goroutine at a time reads it, and waits for nothing but room in the
// backlog: each command is carried out by its handle's queue, or by a goroutine of its own. The reader
// itself stores a send whose handle is idle, and leaves the reading to a successor if that has to wait.
type conn struct {
	*Server
	socket  net.Conn
	in      *bufio.Reader
	backlog *semaphore.Weighted
	client  client // set before anything but the reader runs

	ctx    context.Context // its end closes the socket
	hangUp context.CancelCauseFunc
	work   sync.WaitGroup
	ended  chan struct{} // closed once it holds nothing

	heardAt nap.Stamp
	stalled atomic.Bool // the reader waits for room, and so hears nothing

	writing sync.Mutex
	out     outbox

	session
	handles
}

func (s *Server) newConn(socket net.Conn) *conn {
	c := &conn{
		Server: s, socket: socket, in: bufio.NewReaderSize(socket, readBuffer), out: outbox{to: socket},
		backlog: semaphore.NewWeighted(backlogBytes), ended: make(chan struct{}),
	}
	c.ctx, c.hangUp = context.WithCancelCause(s.ctx)
	c.heardAt.Set()
	return c
}

func (c *conn) serve() {
	defer close(c.ended)
	var minders sync.WaitGroup
	minders.Go(func() {
		<-c.ctx.Done()
		_ = c.socket.SetDeadline(time.Now()) // or closing TLS would wait for the client
		_ = c.socket.Close()                 // nothing is left to be written
	})
	err := c.greet()
	if err == nil {
		minders.Go(c.keepAlive)
		minders.Go(c.mindExpiry)
		stopped := make(chan error, 1)
		c.startReader(stopped)
		err = <-stopped
	}
	c.env.Logger.Debug("a Pulsar connection has ended", "from", c.socket.RemoteAddr(), "cause", err)
	overdue := time.AfterFunc(windDown, func() { c.hangUp(err) })
	defer overdue.Stop()
	c.closeHandles()
	c.work.Wait()
	c.hangUp(err)
	minders.Wait()
}

// frame is a command, with the memory that it counts for until it is released.
type frame struct {
	*pulsar.Command
	rest   []byte // of a Send
	buffer *[]byte
	weight int64
	// kept says that whoever has carried it out will release it.
	kept bool
}

func (c *conn) release(f *frame) {
	pool.GiveBack(f.buffer)
	c.backlog.Release(f.weight)
}

func (c *conn) read(limit int) (*frame, error) {
	var length [4]byte
	if _, err := io.ReadFull(c.in, length[:]); err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(length[:]))
	if size > int64(limit) {
		return nil, fmt.Errorf("%w: it has %d bytes, and may have %d", pulsar.ErrMalformed, size, limit)
	}
	f := &frame{buffer: pool.Borrow(int(size))}
	_, err := io.ReadFull(c.in, *f.buffer)
	if err == nil {
		c.heardAt.Set()
		f.Command, f.rest, err = pulsar.ParseFrame(*f.buffer)
	}
	if f.GetSend() == nil {
		pool.GiveBack(f.buffer)
		f.buffer, f.rest, f.weight = nil, nil, commandOverhead+commandGrowth*size
		if f.GetListTopics() != nil || f.GetGetSchema() != nil {
			f.weight += largeAnswer
		}
	} else {
		f.weight = sendOverhead + int64(cap(*f.buffer))
	}
	if f.weight = min(f.weight, backlogBytes); err == nil && !c.backlog.TryAcquire(f.weight) {
		c.stalled.Store(true)
		err = c.backlog.Acquire(c.ctx, f.weight)
		c.heardAt.Set()
		c.stalled.Store(false)
	}
	return f, err
}

// startReader reads and routes commands. The last of its successors says why it has stopped.
func (c *conn) startReader(stopped chan<- error) {
	c.work.Go(func() {
		relieved := false
		relieve := func() {
			if !relieved {
				relieved = true
				c.startReader(stopped)
			}
		}
		for !relieved {
			f, err := c.read(c.env.MaxMessageSize + pulsar.FramePadding)
			if err == nil {
				err = c.route(f, relieve)
			}
			if err != nil {
				stopped <- err
				return
			}
		}
	})
}

// send writes commands. If it fails, it ends the connection, which all its users then notice.
func (c *conn) send(bodies ...pulsar.Body) {
	c.write(func() {
		for _, body := range bodies {
			c.out.put(body)
		}
	})
}

// write runs a function that puts frames in the outbox, with the socket to itself.
func (c *conn) write(frames func()) {
	c.writing.Lock()
	defer c.writing.Unlock()
	_ = c.socket.SetWriteDeadline(time.Now().Add(silence)) // fails only on a closed socket, as the write will
	frames()
	if err := c.out.flush(); err != nil {
		c.hangUp(err)
	}
}
