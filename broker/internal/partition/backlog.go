package partition

import (
	"context"
	"math"

	"github.com/varve/varve/internal/entry"
)

// landmark is an entry that was read near the oldest unacknowledged message. It bounds the
// size and the age of each backlog that starts at or after it, so most checks need no read.
type landmark struct {
	before   totals
	messages int
	time     int64
}

func (l *Log) noteLandmark(e entry.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.landmark = landmark{before: totals{e.MessagesBefore(), e.BytesBefore()}, messages: e.Messages(), time: e.Time()}
}

// backlogBounds returns the least and the most bytes that can come before the entry with an offset,
// and a time that it is no older than. It needs mu.
func (l *Log) backlogBounds(offset int64) (least, most, notBefore int64) {
	i := l.spanPast(inMessages, offset)
	if i == len(l.spans) {
		return l.last().after.bytes, l.last().after.bytes, math.MaxInt64
	}
	least, most, notBefore = l.spans[i].before.bytes, l.spans[i].after.bytes, l.before(i).lastTime
	if m := l.landmark; m.before.messages <= offset {
		least, notBefore = max(least, m.before.bytes), max(notBefore, m.time)
		if offset < m.before.messages+int64(m.messages) {
			most = least
		}
	}
	if offset <= l.spans[i].before.messages {
		most = least
	}
	return least, most, notBefore
}

// entryWith reads the entry that has an offset, or the next one, and makes it the landmark. It returns nil at the log's end.
func (l *Log) entryWith(ctx context.Context, offset int64) (entry.Entry, error) {
	e, err := subscribed{l}.EntryWith(ctx, offset)
	if e != nil {
		l.noteLandmark(e)
	}
	return e, err
}
