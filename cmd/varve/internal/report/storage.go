package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/varve/varve/client"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// FindBookie returns the one bookie that has name as its address or as the start of its id.
// An address is no less ambiguous than a prefix: a wiped bookie shares its own with its successor.
func (c Cluster) FindBookie(name string) (Bookie, error) {
	found := slices.DeleteFunc(slices.Clone(c.Bookies), func(b Bookie) bool { return b.Address != name && !strings.HasPrefix(b.ID, name) })
	switch len(found) {
	case 0:
		return Bookie{}, fmt.Errorf("no bookie has the id or address %q: see `varve bookie list`", name)
	case 1:
		return found[0], nil
	}
	ids := convert(found, func(b Bookie) string { return fmt.Sprintf("%s (%s)", b.ID, b.State) })
	return Bookie{}, fmt.Errorf("%q fits several bookies: give one of the ids %s", name, strings.Join(ids, ", "))
}

// DrainOutcome is how "bookie drain" ended.
type DrainOutcome string

// The outcomes of a drain.
const (
	DrainDone      DrainOutcome = "drained"
	DrainRemoved   DrainOutcome = "removed" // drained while down, and no longer listed
	DrainStuck     DrainOutcome = "stuck"
	DrainCancelled DrainOutcome = "cancelled"
)

// StuckLedger is a ledger that a drain cannot move.
type StuckLedger struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Ledger    int64  `json:"ledger"`
	Reason    string `json:"reason"`
}

// Drain is the result of "bookie drain".
type Drain struct {
	ID          string        `json:"id"`
	Address     string        `json:"address"`
	Outcome     DrainOutcome  `json:"outcome"`
	Ledgers     int64         `json:"ledgers"` // the most that were seen on the bookie
	LedgersLeft int64         `json:"ledgers_left"`
	Stuck       []StuckLedger `json:"stuck"`
}

// NewDrain returns the state of a drain that is about to be started or called off.
func NewDrain(b Bookie, cancel bool) Drain {
	d := Drain{ID: b.ID, Address: b.Address, Outcome: DrainDone, Ledgers: b.Ledgers, LedgersLeft: b.Ledgers, Stuck: []StuckLedger{}}
	if cancel {
		d.Outcome = DrainCancelled
	}
	return d
}

// Update takes in a report of progress.
func (d *Drain) Update(resp *varvev1.DrainBookieResponse) {
	d.Ledgers, d.LedgersLeft = max(d.Ledgers, resp.GetLedgersLeft()), resp.GetLedgersLeft()
	d.Stuck = convert(resp.GetStuck(), func(l *varvev1.StuckLedger) StuckLedger {
		return StuckLedger{l.GetTopic(), l.GetPartition(), l.GetLedger(), l.GetReason()}
	})
	slices.SortFunc(d.Stuck, func(a, b StuckLedger) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Ledger, b.Ledger))
	})
	switch {
	case len(d.Stuck) > 0:
		d.Outcome = DrainStuck
	case resp.GetForgotten():
		d.Outcome = DrainRemoved
	default:
		d.Outcome = DrainDone
	}
}

// Loss is something that "topic recover" gave up.
type Loss struct {
	Partition int32  `json:"partition"`
	Ledger    int64  `json:"ledger"`
	What      string `json:"what"`
}

// Recovery is the result of "topic recover".
type Recovery struct {
	Topic  string `json:"topic"`
	Losses []Loss `json:"losses"`
}

// RecoverTopic accepts a topic's losses. It returns those accepted so far also with an error.
func RecoverTopic(ctx context.Context, admin *client.Admin, topic string) (Recovery, error) {
	r := Recovery{Topic: topic, Losses: []Loss{}}
	for resp, err := range admin.RecoverTopic(ctx, &varvev1.RecoverTopicRequest{Topic: topic, AcceptLoss: true}) {
		if err != nil {
			return r, err
		}
		r.Losses = append(r.Losses, convert(resp.GetLosses(), func(l *varvev1.Loss) Loss {
			return Loss{l.GetPartition(), l.GetLedger(), l.GetWhat()}
		})...)
	}
	return r, nil
}
