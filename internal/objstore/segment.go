package objstore

import (
	"context"
	"fmt"
	"io"
	"iter"
	"math"
	"strings"

	"github.com/varve/varve/internal/formats"
	"github.com/varve/varve/internal/names"
	"github.com/varve/varve/internal/objstore/segment"
)

// UploadMemory is the most that one WriteSegment holds besides one entry, whatever the
// ledger's size: the parts of an upload, a block, a compressor and the index.
const UploadMemory = 16 << 20

// SegmentInfo says what a segment holds and who writes it. Cluster, TopicUID and Attempt
// have 1 to 64 of the characters A-Z a-z 0-9 - _.
type SegmentInfo struct {
	Cluster        string // the writing cluster's id
	Topic          string // tenant/namespace/name
	TopicUID       string
	Partition      int
	Ledger         int64
	PreviousLedger int64  // the partition's last non-empty ledger before this one, or 0
	Attempt        string // new for each upload, so that none overwrites another
	// Origins says, in at most MaxOrigins encoded bytes, how far other clusters' messages had come by the ledger's end. It may be empty.
	Origins string
}

// MaxOrigins limits SegmentInfo.Origins.
const MaxOrigins = 48 << 10

// ObjectName returns the name of the segment's object:
//
//	CLUSTER/segments/TENANT/NAMESPACE/TOPIC/UID/PARTITION/LEDGER-ATTEMPT.seg
func (i SegmentInfo) ObjectName() string {
	parts := strings.Split(i.Topic, "/")
	for n, part := range parts {
		parts[n] = label(part)
	}
	return fmt.Sprintf("%s/segments/%s/%s/%d/%019d-%s.seg", i.Cluster, strings.Join(parts, "/"), i.TopicUID, i.Partition, i.Ledger, i.Attempt)
}

// label makes a part of a topic's name fit every store: keys are limited to 1,024 bytes, and
// some file systems reserve colons and leading dots. Two parts may get one label, since
// it is the uid that tells topics apart.
func label(part string) string {
	const longest = 128
	if rest, ok := strings.CutPrefix(part, "."); ok {
		part = "~" + rest
	}
	return strings.ReplaceAll(part[:min(len(part), longest)], ":", "~")
}

func (i SegmentInfo) check() error {
	if topic, err := names.ParseTopic(i.Topic); err != nil {
		return err
	} else if topic.String() != i.Topic {
		return fmt.Errorf("bad topic name %q: write it as tenant/namespace/name", i.Topic)
	}
	for _, id := range [][2]string{{"cluster id", i.Cluster}, {"topic uid", i.TopicUID}, {"attempt id", i.Attempt}} {
		if err := names.CheckID(id[0], id[1]); err != nil {
			return err
		}
	}
	if len(i.Origins) > MaxOrigins {
		return fmt.Errorf("origins of %d bytes are over the limit of %d", len(i.Origins), MaxOrigins)
	}
	if i.Partition < 0 || i.Partition > math.MaxInt32 || i.PreviousLedger < 0 || i.PreviousLedger >= i.Ledger {
		return fmt.Errorf("partition %d cannot have ledger %d after ledger %d", i.Partition, i.Ledger, i.PreviousLedger)
	}
	return nil
}

// Summary is what a segment's footer says.
type Summary struct {
	SegmentInfo
	// Bytes counts entries with their headers, before compression.
	Entries, Messages, Bytes int64
	// MessagesBefore and BytesBefore are the partition's totals before the ledger.
	MessagesBefore, BytesBefore int64
	// FirstTime and LastTime are the broker's, in nanoseconds since 1970.
	FirstTime, LastTime int64
}

// Summarize reads a segment's index and footer from its store, and checks them. It does not look at the blocks.
func Summarize(ctx context.Context, seg Segment) (Summary, error) {
	x, _, err := seg.readIndex(ctx)
	if err != nil {
		return Summary{}, err
	}
	return Summary{
		SegmentInfo: SegmentInfo(x.Identity), Entries: x.Entries, Messages: x.Messages, Bytes: x.Bytes,
		MessagesBefore: x.MessagesBefore, BytesBefore: x.BytesBefore, FirstTime: x.FirstTime, LastTime: x.LastTime,
	}, nil
}

// Segment says where a written segment is, and what it must hold.
type Segment struct {
	Store    Store
	Object   string
	Size     int64
	TopicUID string
	Ledger   int64
}

// WriteSegment streams a ledger's entries, from 0 on and at least one, into the object that
// info names. It checks each entry, and in the end reads back the object's size, index and
// footer. An entry's bytes need be valid only until the next is asked for. A ledger of up to
// 8 GiB always fits.
//
// After an error the object, or an unfinished upload, may be there: [Store.Delete] removes both.
func WriteSegment(ctx context.Context, s Store, info SegmentInfo, entries iter.Seq2[[]byte, error]) (size int64, err error) {
	if err := info.check(); err != nil {
		return 0, fmt.Errorf("write a segment: %w", err)
	}
	name := info.ObjectName()
	var footer segment.Footer
	err = s.Put(ctx, name, func(out io.Writer) error {
		w := segment.NewWriter(out, segment.Identity(info))
		for e, err := range entries {
			if err == nil {
				err = w.Add(e)
			}
			if err != nil {
				return err
			}
		}
		var err error
		footer, size, err = w.Finish()
		return err
	})
	if err != nil {
		return 0, err
	}
	if err := readBack(ctx, Segment{Store: s, Object: name, Size: size, TopicUID: info.TopicUID, Ledger: info.Ledger}, footer); err != nil {
		return 0, err
	}
	return size, nil
}

func readBack(ctx context.Context, seg Segment, written segment.Footer) error {
	size, err := seg.Store.Size(ctx, seg.Object)
	if err != nil {
		return err
	}
	if size != seg.Size {
		return seg.fault(fmt.Errorf("%w: %d bytes were written, and the store has %d", formats.ErrDamaged, seg.Size, size))
	}
	x, _, err := seg.readIndex(ctx)
	if err == nil && x.Footer != written {
		return seg.fault(fmt.Errorf("%w: its footer is not the one that was written", formats.ErrDamaged))
	}
	return err
}

// fault names the object in an error that does not come from the store.
func (seg Segment) fault(err error) error {
	return fmt.Errorf("segment %s: %w", seg.Object, err)
}

// tailGuess is how much of the object's end to fetch for its index. That is all of a small
// object, and otherwise enough unless the ledger is huge or shrank to a few percent.
func (seg Segment) tailGuess() int64 {
	if seg.Size <= segment.BlockSize/2 {
		return seg.Size
	}
	return min(max(seg.Size/256, 4<<10), 128<<10)
}

// readIndex fetches and checks the index. If that took the whole object, it returns that too.
func (seg Segment) readIndex(ctx context.Context) (x *segment.Index, whole []byte, err error) {
	if seg.Size <= 0 {
		return nil, nil, seg.fault(fmt.Errorf("bad size %d", seg.Size))
	}
	have := seg.tailGuess()
	tail, err := ReadRange(ctx, seg.Store, seg.Object, seg.Size-have, have)
	if err != nil {
		return nil, nil, err
	}
	if have == seg.Size {
		whole = tail
	}
	if need, err := segment.TailSize(tail); err == nil && have < need && need <= seg.Size {
		if tail, err = ReadRange(ctx, seg.Store, seg.Object, seg.Size-need, need); err != nil {
			return nil, nil, err
		}
	}
	if x, err = segment.ParseIndex(tail, seg.Size); err != nil {
		return nil, nil, seg.fault(err)
	}
	if x.TopicUID != seg.TopicUID || x.Ledger != seg.Ledger {
		return nil, nil, seg.fault(fmt.Errorf("%w: it holds ledger %d of topic uid %q, not ledger %d of %q", formats.ErrDamaged, x.Ledger, x.TopicUID, seg.Ledger, seg.TopicUID))
	}
	return x, whole, nil
}
