package client

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

// Message is what a producer sends. Every field is optional.
type Message struct {
	// Key is UTF-8. Messages with one non-empty key go to one partition, and so stay in order.
	Key   string
	Value []byte
	// Properties are at most 512 pairs of UTF-8 strings.
	Properties map[string]string
	// EventTime is the application's own time, kept to the millisecond.
	EventTime time.Time
}

// StoredMessage is a message as it is read back.
type StoredMessage struct {
	Message
	ID MessageID
	// Time is when the broker took the message. It never decreases within a partition.
	Time time.Time
}

// MessageID names a message of a topic, in every tier and for as long as it is kept.
type MessageID struct {
	Partition     int
	Ledger, Entry int64
	Index         int
}

// String returns "partition:ledger:entry:index".
func (id MessageID) String() string {
	b := make([]byte, 0, 64)
	b = append(strconv.AppendInt(b, int64(id.Partition), 10), ':')
	b = append(strconv.AppendInt(b, id.Ledger, 10), ':')
	b = append(strconv.AppendInt(b, id.Entry, 10), ':')
	return string(strconv.AppendInt(b, int64(id.Index), 10))
}

// Compare returns -1, 0 or 1 as id is before, equal to or after other. Ids are ordered
// by partition, and within one as their messages are.
func (id MessageID) Compare(other MessageID) int {
	return cmp.Or(
		cmp.Compare(id.Partition, other.Partition),
		cmp.Compare(id.Ledger, other.Ledger),
		cmp.Compare(id.Entry, other.Entry),
		cmp.Compare(id.Index, other.Index),
	)
}

// ParseMessageID parses what [MessageID.String] returns.
func ParseMessageID(s string) (MessageID, error) {
	parts := strings.Split(s, ":")
	ok := len(parts) == 4
	var n [4]uint64
	for i, bits := range []int{31, 63, 63, 31} {
		if ok {
			var err error
			n[i], err = strconv.ParseUint(parts[i], 10, bits)
			ok = err == nil
		}
	}
	if !ok {
		return MessageID{}, invalidf("bad message id %.80q: write it as partition:ledger:entry:index, such as 0:12:345:0", s)
	}
	return MessageID{Partition: int(n[0]), Ledger: int64(n[1]), Entry: int64(n[2]), Index: int(n[3])}, nil
}
