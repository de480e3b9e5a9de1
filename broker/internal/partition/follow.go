package partition

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/varve/varve/broker/internal/fault"
	"github.com/varve/varve/internal/etcd"
	"github.com/varve/varve/internal/wire"
)

const (
	// followEvery is how often an attached partition looks for news of its source.
	followEvery = time.Second
	// followPatience is how long one without ledgers waits for its source before it is loaded all the same.
	followPatience = 10 * time.Second
	// followAtOnce spans, at two writes each, stay within etcd's limit of 128 in a transaction.
	followAtOnce = 60
)

// following is how far an attached partition has come with its source. It is guarded by mu.
type following struct {
	applied *wire.ArchivedPartition
	next    time.Time
}

func (l *Log) errAttached() error {
	return fault.New(fault.Refused, "topic %s is attached to cluster %s, and can only be read: write to it there", l.topic.Name, l.topic.Attachment.GetCluster())
}

// nextFollow needs mu.
func (l *Log) nextFollow() step {
	if time.Now().Before(l.following.next) && l.history.err == nil {
		return nil
	}
	l.following.next = time.Now().Add(followEvery)
	return l.follow
}

// followFirst keeps a partition that was just attached or restored from being served as an
// empty one. It gives the store only a moment, and leaves it to upkeep to report a failure.
func (l *Log) followFirst(ctx context.Context) error {
	if len(l.spans) == 0 {
		ctx, cancel := context.WithTimeout(ctx, followPatience)
		defer cancel()
		l.latest = l.topic
		_ = l.follow(ctx)
	}
	return context.Cause(l.ctx)
}

// follow copies the source's spans into etcd, so that the partition loads without the source's store.
func (l *Log) follow(ctx context.Context) error {
	l.mu.Lock()
	topic, applied := l.latest, l.following.applied
	l.mu.Unlock()
	source, err := l.env.Upstream(ctx, topic, l.partition)
	if err != nil || source == applied {
		return err
	}
	if err := l.pin.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.pin.Release(1)
	for more := true; more; {
		if more, err = l.followSome(ctx, source); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.following.applied = source
	return nil
}

// followSome makes one transaction of the way to the source's state, and reports whether there was any to make. It needs the pin.
//
// The source only adds spans, merges them, moves them and trims them. So each of its spans ends where one
// here does, or past them all, and replacing what lies before that end leaves an unbroken chain.
func (l *Log) followSome(ctx context.Context, source *wire.ArchivedPartition) (bool, error) {
	l.mu.Lock()
	have, trim, end := l.spans, l.trim, l.last()
	l.mu.Unlock()
	txn, changes := l.guard.If(l.trimKey(), trim.revision), 0
	if base := baseOf(source.GetTrim()); base.ledger > trim.base.ledger {
		trim.base, changes = base, 1
		txn = txn.DeleteRange(l.spanKey(0), l.spanKey(base.ledger+1))
	}
	passTo := func(ledger int64) (passed []span) {
		n := 0
		for n < len(have) && have[n].ledger <= ledger {
			n++
		}
		passed, have = have[:n], have[n:]
		return passed
	}
	passTo(trim.base.ledger)
	var spans []span
	before := trim.base
	for _, a := range source.GetSpans() {
		if a.GetLedger() <= before.ledger {
			continue
		}
		if changes >= followAtOnce {
			break
		}
		s := spanOf(a.GetLedger(), a.GetSpan())
		s.offBookies, s.upload = true, nil
		if s.before != before.after {
			return false, l.errDiverged(s.ledger)
		}
		if before.ledger < end.ledger && end.ledger < s.ledger {
			if err := l.checkHolds(ctx, s, end); err != nil {
				return false, err
			}
		}
		if old := passTo(s.ledger); len(old) != 1 || manifestKey(old[0]) != manifestKey(s) {
			changes++
			txn = txn.DeleteRange(l.spanKey(before.ledger+1), l.spanKey(s.ledger)).Put(l.spanKey(s.ledger), s.encode())
		}
		spans, before = append(spans, s), s
	}
	if len(have) > 0 && have[0].before != before.after {
		return false, l.errDiverged(have[0].ledger)
	}
	if changes == 0 {
		return false, nil
	}
	return true, l.commitFollowed(txn, trim, slices.Concat(spans, have))
}

// checkHolds returns an error unless a span of the source that reaches past this log's last ledger has that ledger in it.
func (l *Log) checkHolds(ctx context.Context, s, last span) error {
	members, err := l.members(ctx, s)
	if err == nil && !slices.ContainsFunc(members, func(m span) bool { return m.ledger == last.ledger && m.after == last.after }) {
		err = l.errDiverged(s.ledger)
	}
	return err
}

func (l *Log) errDiverged(ledger int64) error {
	return fmt.Errorf("the source's history no longer fits this topic's at ledger %d, as after a restore that lost some: delete the topic, and attach it again", ledger)
}

func (l *Log) commitFollowed(txn etcd.Txn, trim trimState, spans []span) (err error) {
	if trim.revision, err = l.env.Meta.Commit(l.ctx, txn.Put(l.trimKey(), trimRecord(trim.base))); err != nil {
		return l.end(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spans, l.trim, l.dropped, l.offloaded = spans, trim, len(spans), len(spans)
	l.startOffset.Store(trim.base.after.messages)
	l.endOffset.Store(l.last().after.messages)
	l.changed.Announce()
	return nil
}
