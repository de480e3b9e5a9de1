package restapi

import (
	"cmp"

	"github.com/varve/varve/internal/rpc"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

// threshold returns one of a policy's two. With neither set, a ledger is offloaded as soon as it closes.
func threshold(p *varvev1.Policy, which *int64, unit int64) int64 {
	switch {
	case which != nil:
		return in(*which, unit)
	case p.OffloadAfterBytes == nil && p.OffloadAfterAgeMillis == nil:
		return 0
	}
	return unlimited
}

var offloadBytes = setting[int64]{
	fields: []string{"offload_after_bytes"}, alwaysShown: true,
	show: func(p *varvev1.Policy) int64 { return threshold(p, p.OffloadAfterBytes, 1) },
	apply: func(bytes int64, p *varvev1.Policy) error {
		p.OffloadAfterBytes = times(bytes, 1)
		return nil
	},
}

var offloadSeconds = setting[int64]{
	fields: []string{"offload_after_age_millis"}, alwaysShown: true,
	show: func(p *varvev1.Policy) int64 { return threshold(p, p.OffloadAfterAgeMillis, second) },
	apply: func(seconds int64, p *varvev1.Policy) error {
		p.OffloadAfterAgeMillis = times(seconds, second)
		return nil
	},
}

var offloadLag = setting[int64]{
	fields: []string{"keep_local_millis"},
	show:   (*varvev1.Policy).GetKeepLocalMillis,
	apply: func(millis int64, p *varvev1.Policy) error {
		p.KeepLocalMillis = times(millis, 1)
		return nil
	},
}

type offloadData struct {
	Bytes   *int64 `json:"managedLedgerOffloadThresholdInBytes"`
	Seconds *int64 `json:"managedLedgerOffloadThresholdInSeconds"`
	Lag     *int64 `json:"managedLedgerOffloadDeletionLagInMillis"`
	// Clients fill these in unasked, with 2 and -1.
	Threads    int   `json:"managedLedgerOffloadMaxThreads,omitempty"`
	OlderBytes int64 `json:"managedLedgerOffloadAutoTriggerSizeThresholdBytes,omitempty"`
}

var offloadPolicy = setting[offloadData]{
	fields: []string{"offload_after_bytes", "offload_after_age_millis", "keep_local_millis"},
	show: func(p *varvev1.Policy) offloadData {
		return offloadData{Bytes: new(offloadBytes.show(p)), Seconds: new(offloadSeconds.show(p)), Lag: new(offloadLag.show(p))}
	},
	apply: func(d offloadData, p *varvev1.Policy) error {
		if d.Threads != 0 && d.Threads != 2 {
			return unsupported("managedLedgerOffloadMaxThreads")
		} else if d.OlderBytes > 0 {
			return unsupported("managedLedgerOffloadAutoTriggerSizeThresholdBytes, unlike managedLedgerOffloadThresholdInBytes,")
		}
		return cmp.Or(offloadBytes.add(p, d.Bytes), offloadSeconds.add(p, d.Seconds), offloadLag.add(p, d.Lag))
	},
}

func runOffload(c *call) error {
	upTo, err := required[place](c)
	if err != nil {
		return err
	}
	t, err := c.partition()
	if err != nil {
		return err
	}
	stream, err := c.admin.RunOffload(c.ctx, &varvev1.RunOffloadRequest{Topic: t.name, Partition: t.only, BeforeLedger: &upTo.Ledger})
	if err != nil {
		return err
	}
	return rpc.Relay(stream, func(*varvev1.RunOffloadResponse) error { return nil })
}

type offloadStatus struct {
	Status string    `json:"status"`
	Error  string    `json:"lastError"`
	First  messageID `json:"firstUnoffloadedMessage"`
}

func getOffloadStatus(c *call) error {
	t, p, err := c.partitionStats(false)
	if err != nil {
		return err
	}
	s := offloadStatus{Status: "RUNNING", Error: p.GetOffloadError(), First: t.idOf(*t.only, p.GetLast())}
	if p.GetPendingLedgers() > 0 {
		s.First.Ledger, s.First.Entry = p.GetFirstPendingLedger(), 0
	} else if p.GetLast() != nil {
		s.First.Entry++
	}
	switch {
	case p.RunLedgersLeft == nil:
		s.Status = "NOT_RUN"
	case p.GetRunLedgersLeft() == 0:
		s.Status = "SUCCESS"
	case s.Error != "":
		s.Status = "ERROR"
	}
	return answer(c, s)
}
