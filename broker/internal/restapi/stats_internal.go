package restapi

import (
	"fmt"

	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

type internalStats struct {
	Entries     int64                  `json:"numberOfEntries"`
	Bytes       int64                  `json:"totalSize"`
	OpenEntries int64                  `json:"currentLedgerEntries"`
	OpenBytes   int64                  `json:"currentLedgerSize"`
	Last        string                 `json:"lastConfirmedEntry"`
	State       string                 `json:"state"`
	Ledgers     []ledgerInfo           `json:"ledgers"`
	Cursors     map[string]cursorStats `json:"cursors"`
}

type ledgerInfo struct {
	ID        int64 `json:"ledgerId"`
	Entries   int64 `json:"entries"`
	Bytes     int64 `json:"size"`
	Offloaded bool  `json:"offloaded"`
}

type cursorStats struct {
	// MarkDelete is missing if the oldest unacknowledged message could not be read.
	MarkDelete string `json:"markDeletePosition,omitempty"`
}

func (id messageID) String() string { return fmt.Sprintf("%d:%d", id.Ledger, id.Entry) }

// internalStats returns them by the names of the partitions.
func (c *call) internalStats(t topic) (map[string]*internalStats, error) {
	resp, err := c.admin.GetTopicStats(c.ctx, &varvev1.GetTopicStatsRequest{Topic: t.name, Partition: t.only, LocateBacklogs: true})
	if err != nil {
		return nil, err
	}
	all := map[string]*internalStats{}
	for _, p := range resp.GetPartitions() {
		s := &internalStats{Last: t.idOf(0, p.GetLast()).String(), State: "ClosedLedger", Ledgers: []ledgerInfo{}, Cursors: map[string]cursorStats{}}
		if resp.GetTopic().GetTerminated() {
			s.State = "Terminated"
		}
		for _, sub := range p.GetSubscriptions() {
			var cursor cursorStats
			if oldest := sub.GetOldest(); oldest != nil {
				cursor.MarkDelete = messageID{Ledger: oldest.GetLedger(), Entry: oldest.GetEntry() - 1}.String()
			} else if sub.GetBacklog() == 0 {
				cursor.MarkDelete = s.Last
			}
			s.Cursors[sub.GetName()] = cursor
		}
		all[t.nameOf(p.GetPartition())] = s
	}
	stream, err := c.admin.ListLedgers(c.ctx, &varvev1.ListLedgersRequest{Topic: t.name, Partition: t.only})
	if err != nil {
		return nil, err
	}
	return all, rpc.Relay(stream, func(page *varvev1.ListLedgersResponse) error {
		for _, l := range page.GetLedgers() {
			if s := all[t.nameOf(l.GetPartition())]; s != nil { // unless the topic has just grown
				s.add(l)
			}
		}
		return nil
	})
}

func (s *internalStats) add(l *varvev1.Ledger) {
	s.Ledgers = append(s.Ledgers, ledgerInfo{ID: l.GetId(), Entries: l.GetEntries(), Bytes: l.GetBytes(), Offloaded: l.GetStore() != ""})
	s.Entries += l.GetEntries()
	s.Bytes += l.GetBytes()
	if l.GetState() == varvev1.Ledger_STATE_OPEN {
		s.State, s.OpenEntries, s.OpenBytes = "LedgerOpened", l.GetEntries(), l.GetBytes()
	}
}

func getInternalStats(c *call) error {
	t, err := c.partition()
	if err != nil {
		return err
	}
	all, err := c.internalStats(t)
	if err != nil {
		return err
	}
	return answer(c, all[t.nameOf(*t.only)])
}

type partitionedInternalStats struct {
	Metadata   partitionsData            `json:"metadata"`
	Partitions map[string]*internalStats `json:"partitions"`
}

func getPartitionedInternalStats(c *call) error {
	t, err := c.partitionedTopic()
	if err != nil {
		return err
	}
	all, err := c.internalStats(t)
	if err != nil {
		return err
	}
	return answer(c, partitionedInternalStats{Metadata: partitionsData{int32(len(all))}, Partitions: all})
}
