package bench

import (
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize"
)

// ConsumeReport is the outcome of [Consume].
type ConsumeReport struct {
	Messages int64  `json:"messages"`
	Size     int    `json:"message_size"`
	Batch    int    `json:"batch"`
	Keys     int64  `json:"keys"`
	Quorum   string `json:"quorum"`
	Tier     Tier   `json:"tier"`
	Rounds   int    `json:"rounds"`
	// Target is the least median ratio to the reader.
	Target float64 `json:"target_ratio"`
	// Results begins with the reader's.
	Results []ConsumeResult `json:"results"`
	// SameTier says that every reading was from Tier.
	SameTier bool `json:"same_tier"`
	// Met says that every result has met the target, from the same tier.
	Met bool `json:"met"`
}

// ConsumeResult describes one way of reading, over all rounds.
type ConsumeResult struct {
	// Type is "reader", or a subscription type.
	Type              string `json:"type"`
	Consumers         int    `json:"consumers"`
	MessagesPerSecond Spread `json:"messages_per_second"`
	// Ratio is to the reader's rate in the same round.
	Ratio Spread `json:"ratio"`
	// LeastShare is the smallest part of the backlog that a consumer got in any round.
	LeastShare float64   `json:"least_share"`
	Reads      TierReads `json:"reads"`
	Met        bool      `json:"met"`
}

// newConsumeReport takes passes by way, then by round. The reader is first.
func newConsumeReport(cfg ConsumeConfig, quorum string, ways []way, passes [][]pass) ConsumeReport {
	report := ConsumeReport{
		Messages: cfg.Count, Size: cfg.Size, Batch: consumeBatch, Keys: min(consumeKeys, cfg.Count), Quorum: quorum,
		Tier: cfg.Tier, Rounds: cfg.Rounds, Target: consumeTarget, SameTier: true, Met: true,
	}
	for i, w := range ways {
		result := ConsumeResult{Type: w.name(), Consumers: max(w.consumers, 1), LeastShare: 1}
		var rates, ratios []float64
		for round, p := range passes[i] {
			rates = append(rates, float64(cfg.Count)/p.elapsed.Seconds())
			ratios = append(ratios, passes[0][round].elapsed.Seconds()/p.elapsed.Seconds())
			result.LeastShare = min(result.LeastShare, float64(slices.Min(p.shares))/float64(cfg.Count))
			result.Reads = TierReads{result.Reads.Cache + p.reads.Cache, result.Reads.Bookie + p.reads.Bookie, result.Reads.Store + p.reads.Store}
			report.SameTier = report.SameTier && p.reads.from(cfg.Tier)
		}
		result.MessagesPerSecond, result.Ratio = spreadOf(rates), spreadOf(ratios)
		result.Met = result.Ratio.Median >= consumeTarget
		report.Results, report.Met = append(report.Results, result), report.Met && result.Met
	}
	report.Met = report.Met && report.SameTier
	return report
}

// from reports whether the reading went to this tier and to no other behind the cache,
// which also serves what was read ahead from there.
func (r TierReads) from(tier Tier) bool {
	return (r.Bookie > 0) == (tier == BookieTier) && (r.Store > 0) == (tier == StoreTier)
}

// WriteTable writes the report for people.
func (r ConsumeReport) WriteTable(w io.Writer) error {
	var t table
	t.row("backlog", "%s messages of %s in batches of %d, with %s keys (one partition, quorum %s, tier %s)",
		humanize.Comma(r.Messages), humanize.IBytes(uint64(r.Size)), r.Batch, humanize.Comma(r.Keys), r.Quorum, r.Tier)
	t.row("rounds", "%d; every message was verified, and consumers acknowledged each durably", r.Rounds)
	t.row("target", "a median of %.0f%% of the reader's rate: %s", 100*r.Target, verdict(r.Met))
	if !r.SameTier {
		t.row("tiers", "not every reading was from the %s, so the ratios do not count: give another --tier, or a smaller --count", r.Tier)
	}
	rows := [][]string{{"type", "consumers", "messages/s", "ratio (range)", "least share", "entries: cache/bookie/store", "target"}}
	for i, x := range r.Results {
		ratio, met := fmt.Sprintf("%.1f%% (%.0f-%.0f)", 100*x.Ratio.Median, 100*x.Ratio.Min, 100*x.Ratio.Max), verdict(x.Met)
		if i == 0 {
			ratio, met = "-", "-"
		}
		rows = append(rows, []string{
			x.Type, fmt.Sprint(x.Consumers), humanize.Comma(int64(x.MessagesPerSecond.Median)), ratio,
			fmt.Sprintf("%.0f%%", 100*x.LeastShare), fmt.Sprintf("%d/%d/%d", x.Reads.Cache, x.Reads.Bookie, x.Reads.Store), met,
		})
	}
	t.grid(rows)
	return t.writeTo(w)
}
