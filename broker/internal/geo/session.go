package geo

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/gammazero/deque"
	"google.golang.org/grpc"

	"github.com/varve/varve/internal/entry"
	"github.com/varve/varve/internal/nap"
	"github.com/varve/varve/internal/wire"
)

const (
	// laneBytes is how much a stream has on its way before the next is used.
	laneBytes = 2 << 20
	// flightBytes is charged for each request besides its entries, which bounds their number.
	flightBytes = 256
)

// session is a replicator's connection to the remote's owner, from one mark on. Any failure ends all of it.
type session struct {
	*replicator
	link               *link
	address, firstLane int

	ctx       context.Context
	cancel    context.CancelCauseFunc
	receivers sync.WaitGroup
	toUID     string
	room      chan struct{} // signals that flights have landed

	// Of the sender alone.
	reader   Reader
	read     Place // where the next read begins
	last     Place // the end of the last entry sent, or else the mark
	since    Place
	oversize int64 // of the last read, if that was larger than asked for
	lanes    []*lane

	// Guarded by the set's mu.
	flights deque.Deque[flight]
	window  window
	worked  bool // something was confirmed, or there was nothing to send
	telling
}

// lane is one of a session's streams.
type lane struct {
	client   wire.ReplicaServiceClient
	stream   grpc.BidiStreamingClient[wire.ReplicateRequest, wire.ReplicateResponse]
	schemas  map[int64]bool // the versions that it has had, or that are deleted
	underWay int64          // guarded by the set's mu
}

// flight is a request that awaits its confirmation.
type flight struct {
	lane *lane
	// last is the end of its last entry, and next that of what was passed over after it.
	last, next            Place
	oldest                int64
	messages, bytes, cost int64
	sentAt                time.Time
}

func (s *session) run(ctx context.Context) error {
	s.ctx, s.cancel = context.WithCancelCause(s.link.show(ctx))
	s.room, s.window, s.reader = make(chan struct{}, 1), newWindow(s.account.memory.Size()/4*3), s.set.log.NewReader()
	err := s.connect()
	for err == nil {
		err = s.sendNext()
	}
	s.cancel(err)
	s.set.mu.Lock()
	s.session = nil
	s.set.mu.Unlock()
	s.receivers.Wait()
	for s.flights.Len() > 0 {
		s.account.memory.Release(s.flights.PopFront().cost)
	}
	return context.Cause(s.ctx)
}

func (s *session) connect() error {
	first, err := s.openLane()
	if err != nil {
		return err
	}
	resp, err := first.stream.Recv()
	if err != nil {
		return err
	}
	s.toUID, s.last = resp.GetTopicUid(), Decode(resp.GetMark())
	if err := s.resume(s.ctx, s.last); err != nil {
		return err
	}
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	s.session, s.met, s.read, s.since = s, resp.GetClusterId(), s.next, Place{Position: s.start.Position}
	s.client = first.client
	s.receivers.Go(func() { s.receive(first) })
	return nil
}

// openLane does not wait for the answer.
func (s *session) openLane() (*lane, error) {
	set := s.set
	topic, known := set.env.registry.Known(set.topic.Name)
	if !known || topic.UID != set.topic.UID {
		return nil, set.topic.ErrDeleted()
	}
	self := set.env.registry.Cluster()
	open := &wire.ReplicateRequest_Open{
		Topic: topic.Name.String(), Partition: int32(set.partition), Partitions: int32(topic.Partitions), Partitioned: topic.Partitioned,
		ToClusterId: s.link.record.Value.GetClusterId(), ToTopicUid: s.toUID,
		From: &wire.Origin{Cluster: self.GetName(), ClusterId: self.GetId(), TopicUid: topic.UID}, Ancestors: self.GetAdopted(),
	}
	set.mu.Lock()
	if s.oldest == 0 {
		open.Met = s.met
	}
	set.mu.Unlock()
	l, err := &lane{schemas: map[int64]bool{}}, error(nil)
	if l.client, err = s.link.client(s.address, s.firstLane+len(s.lanes)); err != nil {
		return nil, err
	}
	if l.stream, err = l.client.Replicate(s.ctx); err != nil {
		return nil, err
	}
	_ = l.stream.Send(&wire.ReplicateRequest{Open: open}) // a failure shows on receiving
	s.lanes = append(s.lanes, l)
	return l, nil
}

func (s *session) receive(l *lane) {
	for {
		resp, err := l.stream.Recv()
		if err != nil {
			s.cancel(err)
			return
		}
		s.confirm(Decode(resp.GetMark()), resp.GetHeld())
	}
}

// confirm lands the flights up to the remote's mark.
func (s *session) confirm(mark Place, held string) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	var f flight
	for s.flights.Len() > 0 && !mark.Before(s.flights.Front().last) {
		f = s.flights.PopFront()
		s.sent, s.next, s.oldest = f.last, f.next, 0
		s.messages, s.bytes = s.messages+f.messages, s.bytes+f.bytes
		s.account.messages.Add(f.messages)
		s.account.bytes.Add(f.bytes)
		s.account.memory.Release(f.cost)
		f.lane.underWay -= f.cost
		s.window.landed(f.cost, time.Since(f.sentAt))
		s.worked, s.err = true, nil
	}
	if s.flights.Len() > 0 {
		s.oldest = s.flights.Front().oldest
	} else if f.oldest != 0 {
		if s.behindSince = (time.Time{}); s.backlog() > 0 {
			s.behindSince = time.Unix(0, f.oldest)
		}
	}
	if held != "" {
		s.window.shrink(firstWindow)
		s.err = errors.New(held)
	}
	nap.Wake(s.room)
}

// awaitWork returns, once there is something to read and room for it, how much to read.
func (s *session) awaitWork() (int64, error) {
	for s.ctx.Err() == nil {
		// A broker that doubts whether it is the owner has only acknowledged entries all the same.
		wait, _ := s.set.log.Growth(s.read.Offset)
		s.set.mu.Lock()
		room := s.window.room()
		if wait != nil && s.flights.Len() == 0 {
			s.worked, s.err = true, nil
		}
		s.set.mu.Unlock()
		if wait == nil && room > 0 {
			return min(max(room, firstWindow/2), readBytes), nil
		}
		if wait == nil {
			wait = s.room
		}
		_ = await(s.ctx, wait) // the loop ends
	}
	return 0, context.Cause(s.ctx)
}

// sendNext reads once, and sends what is to be sent.
func (s *session) sendNext() error {
	size, err := s.awaitWork()
	if err != nil {
		return err
	}
	share := s.account.memory
	reserved := min(max(size+flightBytes, s.oversize), share.Size())
	if err := share.Acquire(s.ctx, reserved); err != nil {
		return err
	}
	defer func() { share.Release(reserved) }()
	_, end := s.set.log.Ends()
	entries, held, err := s.reader.Read(s.ctx, s.read.Position, int(size))
	if held != nil {
		share.Release(reserved)
		reserved = 0
		return await(s.ctx, held)
	}
	if err = cmp.Or(err, s.allowed()); err != nil {
		return err
	}
	req, f, versions, err := s.pack(entries, end)
	if err != nil {
		return err
	}
	if len(req.GetEntries()) == 0 {
		s.passOver(f.next)
		return nil
	}
	if f.cost, s.oversize = min(f.bytes+flightBytes, share.Size()), 0; f.bytes > size {
		s.oversize = f.cost
	}
	if f.cost > reserved {
		if !share.TryAcquire(f.cost - reserved) {
			return nil // to wait with the entries would be to hold memory that nothing counts
		}
		reserved = f.cost
	}
	if f.lane, err = s.freeLane(); err != nil {
		return err
	}
	if req.Schemas, err = s.schemasFor(f.lane, versions); err != nil {
		return err
	}
	reserved -= f.cost
	share.Release(reserved)
	reserved = 0
	return s.send(req, f)
}

// pack returns the request for the entries of one read, which began when the log had the given end, and the versions of their schemas.
func (s *session) pack(entries []entry.Entry, end Place) (req *wire.ReplicateRequest, f flight, versions []int64, _ error) {
	req, f.next = &wire.ReplicateRequest{After: s.last.Encode(), Since: s.since.Encode()}, reachEnd(s.read, end)
	for _, e := range entries {
		meta, err := metaOf(e)
		if err != nil {
			return nil, f, nil, err
		}
		if f.next = After(e); !goesTo(s.remote, e, meta) {
			continue
		}
		req.Entries = append(req.Entries, e)
		f.last, f.oldest, f.messages, f.bytes = f.next, cmp.Or(f.oldest, e.Time()), f.messages+int64(e.Messages()), f.bytes+int64(len(e))
		if version := envelopeOf(e, meta).GetSchemaVersion(); len(version) == 8 {
			if n := int64(binary.BigEndian.Uint64(version)); !slices.Contains(versions, n) {
				versions = append(versions, n)
			}
		}
	}
	return req, f, versions, nil
}

// passOver moves past entries that are not for the remote.
func (s *session) passOver(next Place) {
	s.set.mu.Lock()
	defer s.set.mu.Unlock()
	if s.read = next; s.flights.Len() == 0 {
		s.next, s.oldest, s.behindSince = next, 0, time.Time{}
		return
	}
	last := s.flights.Back()
	last.next = next
	s.flights.Set(s.flights.Len()-1, last)
}

// freeLane keeps to the first streams while they have room, since the remote must put their requests in order again.
func (s *session) freeLane() (*lane, error) {
	s.set.mu.Lock()
	i := slices.IndexFunc(s.lanes, func(l *lane) bool { return l.underWay < laneBytes })
	emptiest := slices.MinFunc(s.lanes, func(a, b *lane) int { return cmp.Compare(a.underWay, b.underWay) })
	s.set.mu.Unlock()
	switch {
	case i >= 0:
		return s.lanes[i], nil
	case len(s.lanes) == maxLanes:
		return emptiest, nil
	}
	l, err := s.openLane()
	if err == nil {
		s.receivers.Go(func() { s.receive(l) })
	}
	return l, err
}

// schemasFor returns those of some versions that a lane has not had. One that has been deleted is left out.
func (s *session) schemasFor(l *lane, versions []int64) (encoded [][]byte, _ error) {
	if !slices.ContainsFunc(versions, func(v int64) bool { return !l.schemas[v] }) {
		return nil, nil
	}
	all, next, err := s.set.env.registry.SchemasAndNext(s.ctx, s.set.topic)
	if err != nil {
		return nil, err
	}
	for _, schema := range all {
		if v := schema.GetVersion(); slices.Contains(versions, v) && !l.schemas[v] {
			b, _ := schema.MarshalVT() // cannot fail
			encoded, l.schemas[v] = append(encoded, b), true
		}
	}
	for _, v := range versions {
		if 0 <= v && v < next {
			l.schemas[v] = true
		}
	}
	return encoded, nil
}

// send takes over the memory of a flight.
func (s *session) send(req *wire.ReplicateRequest, f flight) error {
	s.read, s.last, f.sentAt = f.next, f.last, time.Now()
	s.set.mu.Lock()
	s.flights.PushBack(f)
	s.window.sent(f.cost)
	f.lane.underWay, s.oldest = f.lane.underWay+f.cost, s.flights.Front().oldest
	s.set.mu.Unlock()
	err := f.lane.stream.Send(req)
	if errors.Is(err, io.EOF) { // the lane's receiver learns why
		<-s.ctx.Done()
	}
	return err
}
